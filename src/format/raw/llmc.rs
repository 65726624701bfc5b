//! The header of llm.c and modded-nanogpt: 256 `i32`s, of which three are used.

use crate::encoding::npy::Dtype;
use crate::text::grouped;

pub(super) const HEADER: u64 = 1024;

const GPT2_MAGIC: u32 = 20240520;
const LLAMA3_MAGIC: u32 = 20240801;
const EVALUATION_MAGIC: u32 = 20240522;

/// The token type of a file of `size` bytes that starts with `head`. `None` if it has no llm.c
/// header.
pub(super) fn dtype(head: &[u8], size: u64) -> Result<Option<Dtype>, String> {
    let words: Vec<_> = head[..head.len().min(HEADER as usize)]
        .as_chunks()
        .0
        .iter()
        .map(|word| u32::from_le_bytes(*word))
        .collect();
    let [magic, version, count, ref unused @ ..] = words[..] else {
        return Ok(None);
    };
    let dtype = match (magic, version) {
        (GPT2_MAGIC, 1) => Dtype::U16,
        (LLAMA3_MAGIC, 7) => Dtype::U32,
        // A headerless file can begin with two tokens that spell a magic number.
        _ if unused.iter().skip(1).any(|&word| word != 0) => return Ok(None),
        (EVALUATION_MAGIC, _) => {
            return Err("is an llm.c evaluation file, not a token array".into());
        }
        (GPT2_MAGIC | LLAMA3_MAGIC, _) => {
            return Err(format!(
                "has llm.c header version {version}, which is unknown"
            ));
        }
        _ => return Ok(None),
    };
    let needed = HEADER + u64::from(count) * dtype.width;
    if needed != size {
        return Err(format!(
            "its llm.c header counts {} tokens (needs {} bytes, has {}); upload it again",
            grouped(count.into()),
            grouped(needed),
            grouped(size)
        ));
    }
    Ok(Some(dtype))
}
