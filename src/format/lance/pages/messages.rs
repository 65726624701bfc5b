//! The messages that describe a page, with only the fields that a reader needs. Of each group of
//! optional messages, one is set.

use prost::Message;

#[derive(Message)]
pub(super) struct ColumnMetadata {
    #[prost(message, repeated, tag = "2")]
    pub(super) pages: Vec<PageMetadata>,
}

#[derive(Message)]
pub(super) struct PageMetadata {
    #[prost(uint64, repeated, tag = "1")]
    pub(super) buffer_offsets: Vec<u64>,
    #[prost(uint64, repeated, tag = "2")]
    pub(super) buffer_sizes: Vec<u64>,
    #[prost(uint64, tag = "3")]
    pub(super) rows: u64,
    #[prost(message, optional, tag = "4")]
    pub(super) encoding: Option<EncodingPlace>,
}

#[derive(Message)]
pub(super) struct EncodingPlace {
    #[prost(message, optional, tag = "2")]
    pub(super) direct: Option<DirectEncoding>,
}

#[derive(Message)]
pub(super) struct DirectEncoding {
    #[prost(message, optional, tag = "1")]
    pub(super) any: Option<Any>,
}

#[derive(Message)]
pub(super) struct Any {
    #[prost(bytes = "vec", tag = "2")]
    pub(super) value: Vec<u8>,
}

#[derive(Message)]
pub(super) struct PageLayout {
    #[prost(message, optional, boxed, tag = "1")]
    pub(super) mini_block: Option<Box<MiniBlock>>,
    #[prost(message, optional, boxed, tag = "2")]
    pub(super) constant: Option<Box<ConstantPage>>,
    #[prost(message, optional, boxed, tag = "3")]
    pub(super) full_zip: Option<Box<FullZip>>,
    #[prost(message, optional, boxed, tag = "4")]
    pub(super) blob: Option<Box<BlobPage>>,
}

#[derive(Message)]
pub(super) struct MiniBlock {
    #[prost(message, optional, tag = "1")]
    pub(super) repetition: Option<Encoding>,
    #[prost(message, optional, tag = "2")]
    pub(super) definition: Option<Encoding>,
    #[prost(message, required, tag = "3")]
    pub(super) values: Encoding,
    #[prost(message, optional, tag = "4")]
    pub(super) dictionary: Option<Encoding>,
    #[prost(uint64, tag = "5")]
    pub(super) dictionary_len: u64,
    #[prost(int32, repeated, tag = "6")]
    pub(super) layers: Vec<i32>,
    #[prost(uint64, tag = "7")]
    pub(super) value_buffers: u64,
    #[prost(uint32, tag = "8")]
    pub(super) index_depth: u32,
    #[prost(uint64, tag = "9")]
    pub(super) slots: u64,
    #[prost(bool, tag = "10")]
    pub(super) has_large_chunks: bool,
}

#[derive(Message)]
pub(super) struct FullZip {
    #[prost(uint32, tag = "1")]
    pub(super) repetition_bits: u32,
    #[prost(uint32, tag = "2")]
    pub(super) definition_bits: u32,
    #[prost(uint32, optional, tag = "3")]
    pub(super) value_bits: Option<u32>,
    #[prost(uint32, tag = "4")]
    pub(super) length_bits: u32,
    #[prost(message, required, tag = "7")]
    pub(super) values: Encoding,
    #[prost(int32, repeated, tag = "8")]
    pub(super) layers: Vec<i32>,
}

#[derive(Message)]
pub(super) struct ConstantPage {
    #[prost(int32, repeated, tag = "5")]
    pub(super) layers: Vec<i32>,
    #[prost(bytes = "vec", optional, tag = "6")]
    pub(super) value: Option<Vec<u8>>,
    #[prost(message, optional, tag = "7")]
    pub(super) repetition: Option<Encoding>,
    #[prost(message, optional, tag = "8")]
    pub(super) definition: Option<Encoding>,
    #[prost(uint64, tag = "9")]
    pub(super) repetition_len: u64,
    #[prost(uint64, tag = "10")]
    pub(super) definition_len: u64,
}

#[derive(Message)]
pub(super) struct BlobPage {
    #[prost(message, required, tag = "1")]
    pub(super) descriptors: PageLayout,
    #[prost(int32, repeated, tag = "2")]
    pub(super) layers: Vec<i32>,
}

/// How values are compressed, from version 2.1 on.
#[derive(Message)]
pub(super) struct Encoding {
    #[prost(
        oneof = "CompressionKind",
        tags = "1, 2, 3, 4, 5, 6, 8, 9, 10, 11, 12, 13"
    )]
    pub(super) kind: Option<CompressionKind>,
}

#[derive(prost::Oneof)]
pub(super) enum CompressionKind {
    #[prost(message, tag = "1")]
    Flat(Width),
    #[prost(message, tag = "2")]
    Variable(Box<Wrapper>),
    #[prost(message, tag = "3")]
    Constant(ConstantEncoding),
    #[prost(message, tag = "4")]
    OutOfLineBitpacking(Box<OutOfLine>),
    #[prost(message, tag = "5")]
    InlineBitpacking(Width),
    #[prost(message, tag = "6")]
    Fsst(Box<Fsst>),
    #[prost(message, tag = "8")]
    RunLength(Box<RunLength>),
    #[prost(message, tag = "9")]
    ByteStreamSplit(Box<Wrapper>),
    #[prost(message, tag = "10")]
    General(Box<General>),
    #[prost(message, tag = "11")]
    FixedSizeList(Box<FixedSizeList>),
    #[prost(message, tag = "12")]
    PackedStruct(PackedStruct),
    #[prost(message, tag = "13")]
    VariableStruct(VariableStruct),
}

#[derive(Message)]
pub(super) struct Width {
    #[prost(uint64, tag = "1")]
    pub(super) bits: u64,
}

#[derive(Message)]
pub(super) struct ConstantEncoding {
    #[prost(bytes = "vec", optional, tag = "1")]
    pub(super) value: Option<Vec<u8>>,
}

#[derive(Message)]
pub(super) struct Wrapper {
    #[prost(message, required, tag = "1")]
    pub(super) inner: Encoding,
}

#[derive(Message)]
pub(super) struct OutOfLine {
    #[prost(uint64, tag = "1")]
    pub(super) bits: u64,
    #[prost(message, required, tag = "3")]
    pub(super) packed: Encoding,
}

#[derive(Message)]
pub(super) struct Fsst {
    #[prost(bytes = "vec", tag = "1")]
    pub(super) symbols: Vec<u8>,
    #[prost(message, required, tag = "2")]
    pub(super) codes: Encoding,
}

#[derive(Message)]
pub(super) struct RunLength {
    #[prost(message, required, tag = "1")]
    pub(super) values: Encoding,
    #[prost(message, required, tag = "2")]
    pub(super) lengths: Encoding,
}

#[derive(Message)]
pub(super) struct General {
    #[prost(message, required, tag = "1")]
    pub(super) codec: CodecMessage,
    #[prost(message, required, tag = "3")]
    pub(super) inner: Encoding,
}

#[derive(Message)]
pub(super) struct CodecMessage {
    #[prost(int32, tag = "1")]
    pub(super) scheme: i32,
}

#[derive(Message)]
pub(super) struct FixedSizeList {
    #[prost(message, required, tag = "2")]
    pub(super) items: Encoding,
    /// Of the items.
    #[prost(bool, tag = "3")]
    pub(super) has_validity: bool,
}

#[derive(Message)]
pub(super) struct PackedStruct {}

#[derive(Message)]
pub(super) struct VariableStruct {
    #[prost(message, repeated, tag = "1")]
    pub(super) fields: Vec<PackedField>,
}

#[derive(Message)]
pub(super) struct PackedField {
    #[prost(message, required, tag = "1")]
    pub(super) values: Encoding,
    #[prost(uint64, optional, tag = "2")]
    pub(super) value_bits: Option<u64>,
    #[prost(uint64, tag = "3")]
    pub(super) length_bits: u64,
}

/// A page of version 2.0.
#[derive(Message)]
pub(super) struct ArrayEncoding {
    #[prost(oneof = "ArrayKind", tags = "1, 2, 3, 4, 6, 7, 8, 9")]
    pub(super) kind: Option<ArrayKind>,
}

#[derive(prost::Oneof)]
pub(super) enum ArrayKind {
    #[prost(message, tag = "1")]
    Flat(FlatArray),
    #[prost(message, tag = "2")]
    Nullable(Box<NullableArray>),
    #[prost(message, tag = "3")]
    FixedSizeList(Box<FixedSizeListArray>),
    #[prost(message, tag = "4")]
    List(Box<ListArray>),
    #[prost(message, tag = "6")]
    Binary(Box<BinaryArray>),
    #[prost(message, tag = "7")]
    Dictionary(Box<DictionaryArray>),
    #[prost(message, tag = "8")]
    Fsst(Box<FsstArray>),
    #[prost(message, tag = "9")]
    PackedStruct(PackedArray),
}

#[derive(Message)]
pub(super) struct BufferNumber {
    #[prost(uint32, tag = "1")]
    pub(super) number: u32,
}

#[derive(Message)]
pub(super) struct FlatArray {
    #[prost(uint64, tag = "1")]
    pub(super) bits: u64,
    #[prost(message, required, tag = "2")]
    pub(super) buffer: BufferNumber,
    #[prost(message, required, tag = "3")]
    pub(super) codec: NamedCodec,
}

#[derive(Message)]
pub(super) struct NamedCodec {
    #[prost(string, tag = "1")]
    pub(super) scheme: String,
}

/// All values are null if neither is set.
#[derive(Message)]
pub(super) struct NullableArray {
    #[prost(message, optional, tag = "1")]
    pub(super) no_nulls: Option<NoNulls>,
    #[prost(message, optional, tag = "2")]
    pub(super) some_nulls: Option<SomeNulls>,
}

#[derive(Message)]
pub(super) struct NoNulls {
    #[prost(message, required, tag = "1")]
    pub(super) values: ArrayEncoding,
}

#[derive(Message)]
pub(super) struct SomeNulls {
    #[prost(message, required, tag = "1")]
    pub(super) validity: ArrayEncoding,
    #[prost(message, required, tag = "2")]
    pub(super) values: ArrayEncoding,
}

#[derive(Message)]
pub(super) struct FixedSizeListArray {
    #[prost(message, required, tag = "2")]
    pub(super) items: ArrayEncoding,
}

#[derive(Message)]
pub(super) struct ListArray {
    #[prost(message, required, tag = "1")]
    pub(super) ends: ArrayEncoding,
    /// Added to the end of a null.
    #[prost(uint64, tag = "2")]
    pub(super) null_mark: u64,
    #[prost(uint64, tag = "3")]
    pub(super) items: u64,
}

#[derive(Message)]
pub(super) struct BinaryArray {
    #[prost(message, required, tag = "1")]
    pub(super) ends: ArrayEncoding,
    #[prost(message, required, tag = "2")]
    pub(super) bytes: ArrayEncoding,
    #[prost(uint64, tag = "3")]
    pub(super) null_mark: u64,
}

#[derive(Message)]
pub(super) struct DictionaryArray {
    #[prost(message, required, tag = "1")]
    pub(super) keys: ArrayEncoding,
    #[prost(message, required, tag = "2")]
    pub(super) values: ArrayEncoding,
    #[prost(uint32, tag = "3")]
    pub(super) len: u32,
}

#[derive(Message)]
pub(super) struct FsstArray {
    #[prost(message, required, tag = "1")]
    pub(super) codes: ArrayEncoding,
    #[prost(bytes = "vec", tag = "2")]
    pub(super) symbols: Vec<u8>,
}

#[derive(Message)]
pub(super) struct PackedArray {
    #[prost(message, required, tag = "2")]
    pub(super) buffer: BufferNumber,
}
