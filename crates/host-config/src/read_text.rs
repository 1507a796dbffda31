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
    let text = match bytes.as_slice() {
        // Windows PowerShell redirects output as UTF-16.
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        // These three bytes are the optional byte-order mark of UTF-8.
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => str::from_utf8(rest).ok().map(str::to_owned),
    };
    text.filter(|text| !text.contains('\0')).ok_or(FileError::NotText)
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Option<String> {
    let (pairs, []) = bytes.as_chunks() else { return None };
    char::decode_utf16(pairs.iter().copied().map(unit)).map(std::result::Result::ok).collect()
}
