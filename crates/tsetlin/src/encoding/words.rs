//! The words of a text.

use std::collections::BTreeMap;

pub use tabmill_table::parse::visit_words as visit;

/// The `max_words` words that occur in the most texts, in alphabetical order. A word that occurs in
/// only one text is left out.
pub fn most_frequent<'a>(texts: impl Iterator<Item = &'a str>, max_words: usize) -> Vec<String> {
    // For each word, the number of texts that contain it and the index of the last one.
    let mut seen = BTreeMap::<String, (usize, usize)>::new();
    for (index, text) in texts.enumerate() {
        visit(text, |word| match seen.get_mut(word) {
            Some((count, last)) => *count += usize::from(std::mem::replace(last, index) != index),
            None => drop(seen.insert(word.to_owned(), (1, index))),
        });
    }
    let mut words: Vec<_> = seen.into_iter().filter(|(_, (count, _))| *count > 1).collect();
    words.sort_by_key(|(_, (count, _))| std::cmp::Reverse(*count));
    let mut words: Vec<String> = words.into_iter().take(max_words).map(|(word, _)| word).collect();
    words.sort_unstable();
    words
}
