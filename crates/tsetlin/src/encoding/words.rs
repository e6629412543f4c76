//! The words of a text.

use std::collections::BTreeMap;

pub use tabmill_table::spelling::visit_words as visit;

/// The `most` words that are in the most texts, in alphabetical order. One text is too few.
pub fn commonest<'a>(texts: impl Iterator<Item = &'a str>, most: usize) -> Vec<String> {
    // For each word, the texts that have it and the last of them.
    let mut seen = BTreeMap::<String, (usize, usize)>::new();
    for (number, text) in texts.enumerate() {
        visit(text, |word| match seen.get_mut(word) {
            Some((count, last)) => *count += usize::from(std::mem::replace(last, number) != number),
            None => drop(seen.insert(word.to_owned(), (1, number))),
        });
    }
    let mut words: Vec<_> = seen.into_iter().filter(|(_, (count, _))| *count > 1).collect();
    words.sort_by_key(|(_, (count, _))| std::cmp::Reverse(*count));
    let mut words: Vec<String> = words.into_iter().take(most).map(|(word, _)| word).collect();
    words.sort_unstable();
    words
}
