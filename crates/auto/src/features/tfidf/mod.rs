//! TF-IDF features of text, over hashed words, word bigrams and character 4-grams.

mod characters;
mod export;
mod tokens;

use std::collections::HashMap;

use serde::{Deserialize, Serialize};
use tabmill_base::math::ln;
use tabmill_base::{Context, Result};
use tabmill_learn::LabelledData;
use tabmill_table::parse::visit_words;
use tabmill_table::{Column, Features, Rows, SparseMatrix};
pub use tokens::export_text;

use crate::sample::sample_rows;

const SAMPLED_ROWS: usize = 20_000;
const ROWS_PER_TASK: usize = 512;
const CHARACTER_GRAM_LENGTH: usize = 4;
/// The fraction of the vocabulary for character n-grams. They are more frequent than words, and
/// would otherwise crowd them out.
const CHARACTER_GRAM_FRACTION: f64 = 0.3;
const MIN_DOCUMENT_FREQUENCY: usize = 3;
const FNV_OFFSET: u32 = 0x811c_9dc5;
const FNV_PRIME: u32 = 0x0100_0193;

/// The TF-IDF vocabulary of one text feature.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TfIdf {
    pub feature: usize,
    /// The n-gram hashes in ascending order, each with its inverse document frequency.
    #[serde(rename = "kept")]
    vocabulary: Vec<(u32, f64)>,
    /// Whether the length leaves out outer spaces, as the cells of a text file do.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub trims: bool,
    /// Whether weights are rounded to a power of two. A tree then has about five bins of each
    /// n-gram to search, rather than 255.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub rounds: bool,
}

/// The power of two that is nearest to a positive `value` on a log scale.
fn nearest_power_of_two(value: f32) -> f32 {
    const MANTISSA_BITS: u32 = f32::MANTISSA_DIGITS - 1;
    f32::from_bits((value * std::f32::consts::SQRT_2).to_bits() >> MANTISSA_BITS << MANTISSA_BITS)
}

/// FNV-1a, over code points.
pub fn hash(start: u32, characters: impl IntoIterator<Item = char>) -> u32 {
    characters.into_iter().fold(start ^ FNV_OFFSET, |hash, character| {
        (hash ^ u32::from(character)).wrapping_mul(FNV_PRIME)
    })
}

/// The sorted hashes of all n-grams of `text`, with repeats. The hash of a character n-gram is odd,
/// and that of a word or a bigram is even.
fn gram_hashes(text: &str) -> Vec<u32> {
    let mut hashes = Vec::new();
    let mut previous_word = None;
    let mut padded = Vec::new();
    visit_words(text, |word| {
        let word_hash = hash(0, word.chars());
        hashes.push(word_hash << 1);
        hashes.extend(
            previous_word.replace(word_hash).map(|previous| hash(previous, word.chars()) << 1),
        );
        padded.clear();
        padded.extend([' '].into_iter().chain(word.chars()).chain([' ']));
        hashes.extend(
            padded
                .windows(CHARACTER_GRAM_LENGTH)
                .map(|gram| hash(0, gram.iter().copied()) << 1 | 1),
        );
    });
    hashes.sort_unstable();
    hashes
}

impl TfIdf {
    /// Chooses a vocabulary of up to `max_grams` n-grams: those that occur in the most texts.
    pub fn fit(
        data: LabelledData<'_>,
        feature: usize,
        max_grams: usize,
        context: &Context<'_>,
    ) -> Result<Self> {
        let features = data.features;
        let rows = sample_rows(data, SAMPLED_ROWS);
        let mut counts = HashMap::<u32, usize>::new();
        for code in features.values(feature, &Rows::List(&rows)) {
            context.check()?;
            let mut text_hashes = gram_hashes(features.text(feature, code).unwrap_or_default());
            text_hashes.dedup();
            text_hashes.into_iter().for_each(|hash| *counts.entry(hash).or_default() += 1);
        }
        let shard = &data.labels.shard;
        let documents = shard.count(rows.len());
        let counts = shard.all_reduce(counts, |mut counts, more| {
            more.into_iter().for_each(|(hash, texts)| *counts.entry(hash).or_default() += texts);
            counts
        });
        let mut frequent: Vec<_> =
            counts.into_iter().filter(|&(_, texts)| texts >= MIN_DOCUMENT_FREQUENCY).collect();
        frequent.sort_unstable_by_key(|&(hash, texts)| (std::cmp::Reverse(texts), hash));
        let max_character_grams = (max_grams as f64 * CHARACTER_GRAM_FRACTION) as usize;
        let word_grams =
            frequent.iter().filter(|(hash, _)| hash % 2 == 0).take(max_grams - max_character_grams);
        let character_grams =
            frequent.iter().filter(|(hash, _)| hash % 2 == 1).take(max_character_grams);
        let with_idf =
            |&(hash, texts): &(u32, usize)| (hash, 1.0 + ln(documents as f64 / texts as f64));
        let mut vocabulary: Vec<_> = word_grams.chain(character_grams).map(with_idf).collect();
        vocabulary.sort_unstable_by_key(|&(hash, _)| hash);
        Ok(Self { feature, vocabulary, trims: true, rounds: true })
    }

    /// Names for the generated columns of the text feature `name`. Only the n-grams' hashes are
    /// known.
    pub fn column_names(&self, name: &str) -> Vec<String> {
        let grams = self.vocabulary.iter().map(|(hash, _)| format!("ngram_{hash:08x}({name})"));
        grams.chain([format!("length({name})")]).collect()
    }

    /// The number of generated columns: one for each n-gram, and one for the length of the text.
    pub fn width(&self) -> usize {
        self.vocabulary.len() + 1
    }

    /// The non-zero columns of one text: its L2-normalised TF-IDF weights, and then its length.
    fn transform(&self, text: &str) -> Vec<(u32, f32)> {
        let text = if self.trims { text.trim() } else { text };
        let hashes = gram_hashes(text);
        let weight = |repeats: &[u32]| {
            let column =
                self.vocabulary.binary_search_by_key(&repeats[0], |&(hash, _)| hash).ok()?;
            let (_, idf) = self.vocabulary[column];
            Some((column, (1.0 + ln(repeats.len() as f64)) * idf))
        };
        let weights: Vec<_> = hashes.chunk_by(|a, b| a == b).filter_map(weight).collect();
        let norm = weights.iter().map(|(_, weight)| weight * weight).sum::<f64>().sqrt();
        let length =
            (!text.is_empty()).then(|| (self.vocabulary.len() as u32, text.chars().count() as f32));
        let round = |weight| if self.rounds { nearest_power_of_two(weight) } else { weight };
        weights
            .into_iter()
            .map(|(column, weight)| (column as u32, round((weight / norm) as f32)))
            .chain(length)
            .collect()
    }

    /// The generated columns, which are sparse. They are zero outside `rows`.
    pub fn columns(
        &self,
        features: &Features<'_>,
        rows: &Rows<'_>,
        context: &Context<'_>,
    ) -> Result<Vec<Column<'static>>> {
        let parts = context.map(rows.chunks(ROWS_PER_TASK), |rows, _| {
            let texts = features
                .values(self.feature, &rows)
                .into_iter()
                .map(|code| features.text(self.feature, code));
            texts.map(|text| self.transform(text.unwrap_or_default())).collect::<Vec<_>>()
        })?;
        let mut offsets = Vec::new();
        let mut columns = Vec::new();
        let mut values = Vec::new();
        for (row, entries) in rows.iter().zip(parts.into_iter().flatten()) {
            offsets.resize(row + 1, columns.len());
            columns.extend(entries.iter().map(|&(column, _)| column));
            values.extend(entries.iter().map(|&(_, value)| value));
        }
        offsets.resize(features.rows().span().end + 1, columns.len());
        let matrix = SparseMatrix::from_rows(self.width(), &offsets, &columns, &values, context)?;
        Ok(matrix.into_columns(vec![String::new(); self.width()]))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn weights_are_rounded_only_if_the_stored_vocabulary_says_so() {
        let gram = |word: &str| (hash(0, word.chars()) << 1, word.len() as f64);
        let mut vocabulary = vec![gram("red"), gram("blue")];
        vocabulary.sort_by_key(|&(hash, _)| hash);
        let stored = tabmill_learn::parameters::json!({"feature": 0, "kept": vocabulary});
        let released = TfIdf::deserialize(stored).unwrap();
        let weights = |grams: &TfIdf| {
            let mut weights = Vec::from_iter(grams.transform("red blue").iter().map(|cell| cell.1));
            weights.sort_by(f32::total_cmp);
            weights
        };
        assert_eq!(weights(&released), [0.6, 0.8, 8.0]);
        assert_eq!(weights(&TfIdf { rounds: true, ..released }), [0.5, 1.0, 8.0]);
    }
}
