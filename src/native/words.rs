//! A command as its words, whoever sent it.

/// They are fetched one at a time: most commands are dismissed by the first.
pub trait Words {
    fn count(&self) -> usize;
    /// Empty past the end.
    fn word(&self, index: usize) -> &[u8];

    fn is(&self, index: usize, keyword: &str) -> bool {
        self.word(index).eq_ignore_ascii_case(keyword.as_bytes())
    }
}

/// A command that the module runs itself: its name, and its arguments.
impl Words for (&[u8], &[&[u8]]) {
    fn count(&self) -> usize {
        1 + self.1.len()
    }

    fn word(&self, index: usize) -> &[u8] {
        let argument = |index| self.1.get(index).copied().unwrap_or_default();
        index.checked_sub(1).map_or(self.0, argument)
    }
}
