//! Text as the TF-IDF of hashed words, pairs of words and runs of four characters.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};
use tabmill_base::math::ln;
use tabmill_base::{Context, Result};
use tabmill_table::spelling::visit_words;
use tabmill_table::{Column, Features, Rows, SparseMatrix};

const SAMPLED_ROWS: usize = 20_000;
const ROWS_PER_TASK: usize = 512;
const CHARACTERS: usize = 4;
/// Runs of characters are more common than words, and would else take all places.
const SHARE_OF_RUNS: f64 = 0.3;
const FEWEST_TEXTS: usize = 3;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Grams {
    pub feature: usize,
    /// Rising hashes, each with its inverse document frequency.
    kept: Vec<(u32, f64)>,
}

/// FNV-1a, over code points.
pub fn hash(start: u32, characters: impl IntoIterator<Item = char>) -> u32 {
    characters
        .into_iter()
        .fold(start ^ 0x811c_9dc5, |hash, own| (hash ^ u32::from(own)).wrapping_mul(0x0100_0193))
}

/// In rising order, with repeats. Those of runs of characters are odd.
fn hashes(text: &str) -> Vec<u32> {
    let mut all = Vec::new();
    let mut before = None;
    let mut padded = Vec::new();
    visit_words(text, |word| {
        let own = hash(0, word.chars());
        all.push(own << 1);
        all.extend(before.replace(own).map(|before| hash(before, word.chars()) << 1));
        padded.clear();
        padded.extend([' '].into_iter().chain(word.chars()).chain([' ']));
        all.extend(padded.windows(CHARACTERS).map(|run| hash(0, run.iter().copied()) << 1 | 1));
    });
    all.sort_unstable();
    all
}

impl Grams {
    /// Keeps at `most` so many, those that are in the most texts.
    pub fn fit(
        features: &Features<'_>,
        feature: usize,
        most: usize,
        context: &Context<'_>,
    ) -> Result<Self> {
        let rows = features.rows().spread(SAMPLED_ROWS);
        let mut counts = HashMap::<u32, usize>::new();
        for number in features.values(feature, &Rows::List(&rows)) {
            context.check()?;
            let mut own = hashes(features.text(feature, number).unwrap_or_default());
            own.dedup();
            own.into_iter().for_each(|hash| *counts.entry(hash).or_default() += 1);
        }
        let mut common: Vec<_> = counts.into_iter().filter(|own| own.1 >= FEWEST_TEXTS).collect();
        common.sort_unstable_by_key(|&(hash, texts)| (std::cmp::Reverse(texts), hash));
        let runs = (most as f64 * SHARE_OF_RUNS) as usize;
        let of_kind =
            |kind: u32, most: usize| common.iter().filter(move |own| own.0 % 2 == kind).take(most);
        let weighed =
            |&(hash, texts): &(u32, usize)| (hash, 1.0 + ln(rows.len() as f64 / texts as f64));
        let mut kept: Vec<_> =
            of_kind(0, most - runs).chain(of_kind(1, runs)).map(weighed).collect();
        kept.sort_unstable_by_key(|own| own.0);
        Ok(Self { feature, kept })
    }

    /// One for each that is kept, and one for the length of the text.
    pub fn width(&self) -> usize {
        self.kept.len() + 1
    }

    fn weigh(&self, text: &str) -> Vec<(u32, f32)> {
        let all = hashes(text);
        let place = |hash| self.kept.binary_search_by_key(&hash, |own| own.0).ok();
        let weight = |same: &[u32]| {
            place(same[0]).map(|own| (own, (1.0 + ln(same.len() as f64)) * self.kept[own].1))
        };
        let weights: Vec<_> = all.chunk_by(|a, b| a == b).filter_map(weight).collect();
        let norm = weights.iter().map(|own| own.1 * own.1).sum::<f64>().sqrt();
        let length =
            (!text.is_empty()).then(|| (self.kept.len() as u32, text.chars().count() as f32));
        weights
            .into_iter()
            .map(|(place, own)| (place as u32, (own / norm) as f32))
            .chain(length)
            .collect()
    }

    /// They are zero but at `rows`.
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
                .map(|own| features.text(self.feature, own));
            texts.map(|text| self.weigh(text.unwrap_or_default())).collect::<Vec<_>>()
        })?;
        let mut offsets = Vec::new();
        let mut places = Vec::new();
        let mut values = Vec::new();
        for (row, entries) in rows.iter().zip(parts.into_iter().flatten()) {
            offsets.resize(row + 1, places.len());
            places.extend(entries.iter().map(|own| own.0));
            values.extend(entries.iter().map(|own| own.1));
        }
        offsets.resize(features.rows().span().end + 1, places.len());
        let matrix = SparseMatrix::from_rows(self.width(), &offsets, &places, &values, context)?;
        Ok(matrix.into_columns(vec![String::new(); self.width()]))
    }
}
