//! A client's command, as the server shows it to a filter.

use crate::guard::FilterContext;
use crate::native::Words;

pub trait Command: Words {
    /// From Redis 7.2.
    fn client_id(&self) -> Option<u64>;
    /// `script_client` is the client of any script that is running, if that is known.
    fn host(&self, script_client: Option<u64>) -> impl FilterContext;
    fn replace(&mut self, place: usize, word: &[u8]);
    /// Puts the word at `from` at `to` as well.
    fn repeat(&mut self, from: usize, to: usize);

    fn words(&self) -> Vec<&[u8]> {
        (0..self.count()).map(|place| self.word(place)).collect()
    }
}
