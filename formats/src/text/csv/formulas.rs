//! Keys that a spreadsheet would run as formulas get an apostrophe in front, and lose it again.

/// Apostrophes that are already there are looked past, so that escaping can be undone.
pub fn needs_escape(key: &[u8]) -> bool {
    key.iter()
        .find(|&&byte| byte != b'\'' && byte != b' ')
        .is_some_and(|byte| b"=+-@\t\r\n".contains(byte))
}

pub fn unescape(key: &[u8]) -> &[u8] {
    key.strip_prefix(b"'").filter(|rest| needs_escape(rest)).unwrap_or(key)
}
