//! The words that label a summary row. Every row of a file is searched for them.

/// The statistic that a summary row's label names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Statistic {
    /// A total whose label is hardly ever an ordinary level.
    Subtotal,
    /// A sum, or in some columns a mean or a count.
    Total,
    /// A total whose label is often an ordinary level, or that has no label.
    All,
    Mean,
    Min,
    Max,
    Count,
    Spread,
    Quantile,
}

use Statistic::*;

/// Each word has at least three bytes. Matching ignores the case of ASCII letters only.
#[rustfmt::skip]
const WORDS: [(&str, Statistic); 64] = [
    ("grand total", Subtotal), ("subtotal", Subtotal), ("sub-total", Subtotal),
    ("sub total", Subtotal), ("sous-total", Subtotal), ("zwischensumme", Subtotal),
    ("gesamtergebnis", Subtotal), ("gesamtsumme", Subtotal), ("total général", Subtotal),
    ("total general", Subtotal), ("小計", Subtotal), ("小计", Subtotal), ("総計", Subtotal),
    ("总计", Subtotal),
    ("total", Total), ("totals", Total), ("sum", Total), ("summe", Total), ("gesamt", Total),
    ("insgesamt", Total), ("ergebnis", Total), ("totaal", Total), ("totale", Total),
    ("totalt", Total), ("suma", Total), ("summa", Total), ("soma", Total), ("somme", Total),
    ("razem", Total), ("celkem", Total), ("toplam", Total), ("yhteensä", Total), ("Итого", Total),
    ("ИТОГО", Total), ("итого", Total), ("Итог", Total), ("Всего", Total), ("合計", Total),
    ("合计", Total), ("합계", Total),
    ("all", All), ("overall", All),
    ("average", Mean), ("avg", Mean), ("mean", Mean), ("mittelwert", Mean), ("durchschnitt", Mean),
    ("moyenne", Mean), ("promedio", Mean), ("平均", Mean),
    ("min", Min), ("minimum", Min), ("max", Max), ("maximum", Max), ("count", Count),
    ("std", Spread), ("stdev", Spread), ("stddev", Spread), ("standard deviation", Spread),
    ("variance", Spread),
    ("median", Quantile), ("25%", Quantile), ("50%", Quantile), ("75%", Quantile),
];
const MAX_LABEL_BYTES: usize = 64;

/// Indexed by position (of three) and byte: a bit for every word that has that byte there.
type Masks = [[u64; 256]; 3];
static STARTS: Masks = masks(false);
static ENDS: Masks = masks(true);

const fn masks(of_ends: bool) -> Masks {
    let mut masks = [[0; 256]; 3];
    let mut step = 0;
    while step < 3 * WORDS.len() {
        let index = step / 3;
        let position = step % 3;
        let word = WORDS[index].0.as_bytes();
        let byte = word[if of_ends { word.len() - 3 + position } else { position }];
        masks[position][byte as usize] |= 1 << index;
        masks[position][byte.to_ascii_uppercase() as usize] |= 1 << index;
        step += 1;
    }
    masks
}

/// A cell that starts or ends with one of the words.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Phrase<'c> {
    pub statistic: Statistic,
    /// The rest of the cell, such as `North` in `North Total`.
    pub rest: &'c str,
}

/// Whether `cell` starts or ends with a word that could label a summary row.
pub(super) fn may_label_summary(cell: &str) -> bool {
    phrase(cell).is_some()
}

pub(super) fn phrase(cell: &str) -> Option<Phrase<'_>> {
    match_words(likely_words(cell), cell)
}

/// A bit for each word that may start or end `cell`. For nearly all cells there is none.
#[inline(always)]
pub(super) fn likely_words(cell: &str) -> u64 {
    let bytes = cell.as_bytes();
    let (&[a, b, c, ..], &[.., x, y, z]) = (bytes, bytes) else { return 0 };
    if a.is_ascii_digit() && z.is_ascii_digit() {
        return 0;
    }
    let mut starts = STARTS[0][a as usize] & STARTS[1][b as usize] & STARTS[2][c as usize];
    let mut ends = ENDS[0][x as usize] & ENDS[1][y as usize] & ENDS[2][z as usize];
    let is_decorated = a == b'*' || z == b':' || z == b'*';
    if (starts | ends == 0 && !is_decorated) || bytes.len() > MAX_LABEL_BYTES {
        return 0;
    }
    // A word with letters next to it, as in `Summer` or `Small`, is part of a longer word.
    let mut words = starts | ends;
    while words != 0 {
        let index = words.trailing_zeros() as usize;
        let length = WORDS[index].0.len();
        let is_ascii = WORDS[index].0.as_bytes()[0].is_ascii();
        let adjoins = |position: usize| is_ascii && bytes[position].is_ascii_alphabetic();
        if length > bytes.len() || (length < bytes.len() && adjoins(length)) {
            starts &= !(1 << index);
        }
        if length > bytes.len() || (length < bytes.len() && adjoins(bytes.len() - length - 1)) {
            ends &= !(1 << index);
        }
        words &= words - 1;
    }
    if is_decorated { u64::MAX } else { starts | ends }
}

/// Tries the words whose bits are set. With all bits set, it is the reference for [`phrase`].
fn match_words(mut words: u64, cell: &str) -> Option<Phrase<'_>> {
    let cell = cell.trim_matches([':', '*', ' ']);
    while words != 0 {
        let (word, statistic) = WORDS[words.trailing_zeros() as usize];
        words &= words - 1;
        // Chinese and Japanese put no spaces between words.
        let is_apart = |next: Option<char>| {
            !next.is_some_and(char::is_alphanumeric) || word.starts_with(|c| c > '\u{3000}')
        };
        let leading = cell.split_at_checked(word.len()).and_then(|(start, rest)| {
            (start.eq_ignore_ascii_case(word) && is_apart(rest.chars().next())).then_some(rest)
        });
        let trailing = || {
            let (rest, end) = cell.split_at_checked(cell.len().checked_sub(word.len())?)?;
            (end.eq_ignore_ascii_case(word) && is_apart(rest.chars().next_back())).then_some(rest)
        };
        let Some(rest) = leading.or_else(trailing) else { continue };
        let rest = rest.trim_matches([' ', ':', '-', '(', ')', '.']);
        // `5 min` and `50% off` are not statistics.
        if rest.is_empty() || !matches!(word, "min" | "25%" | "50%" | "75%") {
            return Some(Phrase { statistic, rest });
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_masks_miss_no_word() {
        for (word, _) in WORDS {
            let upper = word.to_ascii_uppercase();
            for cell in [format!("{upper}:"), format!("a {word}"), format!("{word} a"), upper] {
                assert_eq!(phrase(&cell), match_words(u64::MAX, &cell), "{cell}");
            }
            assert!(phrase(word).is_some_and(|phrase| phrase.rest.is_empty()), "{word}");
        }
    }

    #[test]
    fn a_word_inside_another_is_no_label() {
        assert_eq!(["Summer", "Small", "Minsk", "5 min", "Totalé"].map(phrase), [None; 5]);
    }
}
