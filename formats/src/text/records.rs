//! Where one row's text ends and the next begins.

use memchr::{memchr, memchr2, memrchr};

use super::count_lines;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Records {
    Lines,
    /// A field that starts with a quote may hold line breaks.
    Quoted {
        delimiter: u8,
    },
}

#[derive(Debug, Clone, Copy)]
pub struct Record<'a> {
    /// The line on which it starts.
    pub line: u64,
    /// Without the line break.
    pub bytes: &'a [u8],
}

impl Records {
    /// The whole records at the start of `text`, which begins on line `first_line`.
    pub fn split(self, mut text: &[u8], first_line: u64) -> impl Iterator<Item = Record<'_>> {
        let mut next_line = first_line;
        std::iter::from_fn(move || {
            let (end, has_quotes) = self.first_end(text)?;
            let (line, mut bytes) = (next_line, &text[..end]);
            next_line += 1 + if has_quotes { count_lines(bytes) as u64 } else { 0 };
            text = &text[end + 1..];
            // Python on Windows writes two, when a file is opened without `newline=""`.
            while let [start @ .., b'\r'] = bytes {
                bytes = start;
            }
            Some(Record { line, bytes })
        })
    }

    /// How many bytes the whole records at the start of `text` take.
    pub fn whole_length(self, text: &[u8]) -> usize {
        if self == Self::Lines || memchr(b'"', text).is_none() {
            return memrchr(b'\n', text).map_or(0, |last| last + 1);
        }
        let mut length = 0;
        while let Some((end, _)) = self.first_end(&text[length..]) {
            length += end + 1;
        }
        length
    }

    /// The line break that ends the first record, and whether that record has a quoted field.
    fn first_end(self, text: &[u8]) -> Option<(usize, bool)> {
        let Self::Quoted { delimiter } = self else { return Some((memchr(b'\n', text)?, false)) };
        let (mut from, mut closed_at) = (0, None);
        loop {
            let at = from + memchr2(b'\n', b'"', &text[from..])?;
            if text[at] == b'\n' {
                return Some((at, closed_at.is_some()));
            }
            from = at + 1;
            // A doubled quote reopens the field that its first half seemed to close.
            if at == 0 || text[at - 1] == delimiter || closed_at == Some(at) {
                from += memchr(b'"', &text[from..])? + 1;
                closed_at = Some(from);
            }
        }
    }
}
