//! Helpers that shorten, sanitize and format text for messages, and that build and check object names.
//!
//! Messages often quote text that decant does not control, such as a webhook's answer. Such text has to be limited in
//! length and made safe to print.

use std::{fmt::Display, hash::Hasher};

use fnv::FnvHasher;

/// Cuts `text` to at most `limit` bytes. Text that was cut ends in `...`.
pub fn shorten(text: &str, limit: usize) -> String {
    const MARK: &str = "...";
    if text.len() <= limit {
        return text.to_owned();
    }
    format!("{}{MARK}", &text[..text.floor_char_boundary(limit.saturating_sub(MARK.len()))])
}

/// Returns about the last `limit` bytes of a program's output, as one line.
pub fn end_of(output: &str, limit: usize) -> String {
    let line = one_line(output);
    match line.ceil_char_boundary(line.len().saturating_sub(limit)) {
        0 => line,
        start => format!("...{}", &line[start..]),
    }
}

/// Turns untrusted text into one line that is safe to print on a terminal. Line breaks and tabs become spaces. Other
/// control characters, and characters that change the direction of text, are escaped.
pub fn one_line(text: &str) -> String {
    let reorders_text = |c| matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    let mut line = String::with_capacity(text.len());
    for c in text.trim().chars() {
        match c {
            '\n' | '\r' | '\t' | '\u{2028}' | '\u{2029}' => line.push(' '),
            c if c.is_control() || reorders_text(c) => line.extend(c.escape_unicode()),
            c => line.push(c),
        }
    }
    line
}

/// Joins the first `most` items with commas and counts the rest, as in `a, b and 2 more`.
pub fn list<T: Display>(items: impl IntoIterator<Item = T>, most: usize) -> String {
    let mut items = items.into_iter();
    let shown = items.by_ref().take(most).map(|item| item.to_string()).collect::<Vec<_>>().join(", ");
    match items.count() {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}

/// Formats a count with its noun, as in `1 pod` or `2 pods`.
pub fn count(n: usize, noun: &str) -> String {
    format!("{n} {noun}{}", if n == 1 { "" } else { "s" })
}

/// Formats a number of bytes, as in `512 KiB` or `16 MiB`.
pub fn size(bytes: usize) -> String {
    if bytes < 1 << 20 { format!("{} KiB", bytes >> 10) } else { format!("{} MiB", bytes >> 20) }
}

/// Returns ten hexadecimal digits that are derived from `parts`, for use in object names.
///
/// Digests are stored in the cluster, so the algorithm must never change. That rules out `std`'s hasher, which may
/// change between Rust versions.
pub fn digest(parts: &[&str]) -> String {
    let mut hasher = FnvHasher::default();
    for part in parts {
        hasher.write(part.as_bytes());
        hasher.write_u8(0);
    }
    // The shift keeps the top 40 of the hash's 64 bits, which make ten digits.
    format!("{:010x}", hasher.finish() >> 24)
}

/// Returns `stem-suffix`, with `stem` shortened as needed to make a valid object name.
pub fn object_name(stem: &str, suffix: &str) -> String {
    // An object's name has at most 253 characters, and the hyphen takes one of them.
    let room = 253 - suffix.len() - 1;
    format!("{}-{suffix}", stem[..stem.floor_char_boundary(room)].trim_end_matches(['.', '-']))
}

pub fn is_dns_label(text: &str, longest: usize) -> bool {
    (1..=longest).contains(&text.len())
        && text.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-')
        && text.trim_matches('-') == text
}

/// Whether a Node or one of decant's objects could have this name. Text that fails this check must not be put into a
/// URL.
pub fn is_object_name(text: &str) -> bool {
    text.len() <= 253 && text.split('.').all(|label| is_dns_label(label, 253))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn lists_are_capped() {
        assert_eq!(list(["a", "b"], 2), "a, b");
        assert_eq!(list(["a", "b", "c", "d"], 2), "a, b and 2 more");
    }

    #[test]
    fn the_digest_is_stable() {
        assert_eq!(digest(&["worker-3", "a"]), "586387a3d0");
        assert_ne!(digest(&["ab", "c"]), digest(&["a", "bc"]));
    }

    #[test]
    fn a_cut_name_does_not_end_a_label_early() {
        let stem = format!("{}.{}", "a".repeat(241), "b".repeat(11));
        assert_eq!(object_name(&stem, "0123456789"), format!("{}-0123456789", "a".repeat(241)));
    }

    proptest! {
        #![proptest_config(crate::fixtures::seeded())]

        #[test]
        fn any_text_fits_and_cannot_steer_a_terminal(text in any::<Vec<char>>(), limit in 3..40_usize) {
            let text = String::from_iter(text);
            prop_assert!(shorten(&text, limit).len() <= limit);
            prop_assert!(!one_line(&text).chars().any(char::is_control));
        }
    }
}
