//! A column's values as keys. One row group may have more of them than fit in memory.

use arrow_array::Array;
use arrow_array::cast::AsArray;
use arrow_schema::{ArrowError, DataType};
use futures_util::{StreamExt, stream};
use tokio::sync::mpsc::{self, Sender};

use super::Rows;
use crate::error::{Error, Result};
use crate::scheduler::Priority;
use crate::shard::{KeyPieces, Keys};
use crate::table::bad_values;
use crate::table::schema::Values;

/// The decoder waits while the reader is a piece behind. So the reader must not itself wait for a
/// decoder between two pieces.
pub(super) async fn read<'a>(rows: &'a Rows, name: &str) -> Result<KeyPieces<'a>> {
    let table = rows.source.open(&rows.fetcher).await?;
    let schema = table.schema();
    let is_named = |&column: &usize| schema.columns[column].field.name() == name;
    let column = schema.top_level.clone().find(is_named).ok_or_else(|| {
        let cause = format!("has no column {name} to take keys from");
        Error::damaged(&rows.source.object, cause)
    })?;
    let (sender, mut receiver) = mpsc::channel(1);
    let decoding = stream::once(decode(rows, column, schema.groups().collect(), sender));
    let failure = decoding.filter_map(async |outcome: Result<()>| outcome.err().map(Err));
    let pieces = stream::poll_fn(move |context| receiver.poll_recv(context));
    Ok(stream::select(failure, pieces.map(Ok)).boxed())
}

async fn decode(
    rows: &Rows,
    column: usize,
    groups: Vec<usize>,
    sender: Sender<Keys>,
) -> Result<()> {
    let mut writer = PieceWriter {
        piece: Keys::default(),
        sender,
    };
    for group in groups {
        writer = (rows.source)
            .fold_chunk(
                &rows.fetcher,
                column,
                group,
                Priority::Foreground,
                writer,
                PieceWriter::add,
            )
            .await?;
    }
    if writer.piece.len() > 0 {
        // The receiver is dropped only together with this future.
        let _ = writer.sender.send(writer.piece).await;
    }
    Ok(())
}

struct PieceWriter {
    piece: Keys,
    sender: Sender<Keys>,
}

impl PieceWriter {
    fn add(&mut self, values: Values) -> Result<(), ArrowError> {
        let data_type = values.array.data_type();
        if !data_type.is_integer() && *data_type != DataType::Utf8View {
            return Err(bad_values("cannot be a key, which is text or an integer"));
        }
        for key in arrow_cast::cast(&values.array, &DataType::Utf8View)?.as_string_view() {
            self.piece.push(key.unwrap_or_default().as_bytes());
            if self.piece.fills_piece() {
                let sent = self.sender.blocking_send(std::mem::take(&mut self.piece));
                sent.map_err(|_| bad_values("is no longer being read"))?;
            }
        }
        Ok(())
    }
}
