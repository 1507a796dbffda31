//! Reads a configuration file, or the contents embedded in one, as text of at most 16 MiB.

use std::io::{self, Read};

use crate::error::{FileError, Result};

const LIMIT_MIB: u64 = 16;

/// Reads `source` as UTF-8, or as UTF-16 with a byte-order mark. `on_error` converts a read error.
///
/// The size limit is enforced while reading, because pipes, devices and gzip streams have no size that is known in
/// advance.
pub fn read_text(source: impl Read, on_error: fn(io::Error) -> FileError) -> Result<String> {
    let mut bytes = Vec::new();
    // Reading one byte more than the limit tells a file that is too large from a file of exactly that size.
    let mut source = source.take((LIMIT_MIB << 20) + 1);
    source.read_to_end(&mut bytes).map_err(on_error)?;
    if source.limit() == 0 {
        return Err(FileError::TooLarge(LIMIT_MIB));
    }
    // A byte-order mark takes precedence over UTF-8. Windows PowerShell redirects output as UTF-16.
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    if is_malformed || text.contains('\0') { Err(FileError::NotText) } else { Ok(text.into_owned()) }
}
