//! What the splitting of text needs to know of each character, as tables in an ONNX graph. They
//! come from the same functions that `predict` uses.

use std::collections::HashMap;
use std::sync::LazyLock;

use tabmill_learn::onnx::{DataType, Graph, Tensor, ValueId};
use unicode_normalization::char::{canonical_combining_class, compose};
use unicode_normalization::{IsNormalized, UnicodeNormalization, is_nfc_quick};

/// Properties are stored for blocks of this many code points, and equal blocks only once.
const BLOCK: usize = 256;
const CODE_POINTS: usize = char::MAX as usize + 1;

/// A property of a character, as its bit.
#[derive(Clone, Copy)]
pub enum Property {
    /// In lower case it starts with a letter or a digit.
    InWord = 1,
    /// In lower case it also has a mark, which ends the word. So does `İ`.
    EndsWord = 2,
    Space = 4,
    /// Unicode's `Case_Ignorable` and, among the others, `Cased`. They decide how `Σ` is lowered.
    CaseIgnorable = 8,
    Cased = 16,
    NeverInNfc = 32,
}

#[derive(Default)]
struct Tables {
    properties: Vec<u8>,
    combining_classes: Vec<u8>,
    /// Where each block of code points starts in those two.
    block_starts: Vec<i64>,
    /// What is added to a code point to lower its case.
    lower_case_shifts: Vec<(i64, i64)>,
    /// The neighbours that NFC would join, each as `first * CODE_POINTS + second`.
    composing_pairs: Vec<i64>,
}

static TABLES: LazyLock<Tables> = LazyLock::new(Tables::new);

fn properties(character: char) -> u8 {
    // The standard library shows the last two properties only by how it lowers a following sigma.
    let ends_in_final_sigma = |start: &[char]| {
        String::from_iter(start.iter().chain(&[character, 'Σ'])).to_lowercase().ends_with('ς')
    };
    let is_cased = ends_in_final_sigma(&[]);
    let mut lower = character.to_lowercase();
    [
        (Property::InWord, lower.next().is_some_and(char::is_alphanumeric)),
        (Property::EndsWord, lower.next().is_some()),
        (Property::Space, character.is_whitespace()),
        (Property::NeverInNfc, is_nfc_quick([character].into_iter()) == IsNormalized::No),
        (Property::CaseIgnorable, !is_cased && ends_in_final_sigma(&['A'])),
        (Property::Cased, is_cased),
    ]
    .into_iter()
    .map(|(property, holds)| property as u8 * u8::from(holds))
    .sum()
}

/// The two characters that NFC joins into this one, if there are such.
fn composed_of(character: char) -> Option<[char; 2]> {
    let mut parts = Vec::from_iter([character].into_iter().nfd());
    let second = parts.pop()?;
    let first = parts.into_iter().nfc().next()?;
    (compose(first, second) == Some(character)).then_some([first, second])
}

/// The planes that have no characters, or only private ones, and so no properties.
fn is_unassigned(code: usize) -> bool {
    matches!(code >> 16, 4..=13 | 15..)
}

impl Tables {
    fn new() -> Self {
        let mut tables = Self::default();
        let mut starts = HashMap::new();
        for first in (0..CODE_POINTS).step_by(BLOCK) {
            let mut block = [[0; BLOCK]; 2];
            let codes = (first..first + BLOCK).filter(|_| !is_unassigned(first));
            for character in codes.filter_map(|code| char::from_u32(code as u32)) {
                let code = character as usize;
                block[0][code - first] = properties(character);
                block[1][code - first] = canonical_combining_class(character);
                let lower = character.to_lowercase().next().filter(|&lower| lower != character);
                let shift = lower.map(|lower| (code as i64, lower as i64 - code as i64));
                tables.lower_case_shifts.extend(shift);
                tables.composing_pairs.extend(
                    composed_of(character)
                        .map(|[first, second]| first as i64 * CODE_POINTS as i64 + second as i64),
                );
            }
            tables.block_starts.push(*starts.entry(block).or_insert_with(|| {
                tables.properties.extend(block[0]);
                tables.combining_classes.extend(block[1]);
                (tables.properties.len() - BLOCK) as i64
            }));
        }
        tables
    }
}

/// A tensor of code points, of any shape.
#[derive(Clone, Copy)]
pub struct Characters<'a> {
    pub graph: &'a Graph,
    pub codes: ValueId,
}

impl Characters<'_> {
    fn look_up(self, table: &[u8]) -> ValueId {
        let Self { graph, codes } = self;
        let starts =
            graph.constant(&[TABLES.block_starts.len()], Tensor::Ints(&TABLES.block_starts));
        let start = graph.op("Gather", &[starts, graph.op_integer("Div", codes, BLOCK as i64)]);
        let index = graph.op("Add", &[start, graph.op_integer("Mod", codes, BLOCK as i64)]);
        let table = graph.constant(&[table.len()], Tensor::Bytes(table));
        graph.cast(graph.op("Gather", &[table, index]), DataType::Int64)
    }

    /// Whether each has a `property`.
    pub fn have(self, property: Property) -> ValueId {
        let bit =
            self.graph.op_integer("BitwiseAnd", self.look_up(&TABLES.properties), property as i64);
        self.graph.cast(bit, DataType::Bool)
    }

    /// The first character of each in lower case, whatever its neighbours.
    pub fn lower_case(self) -> ValueId {
        let shifts =
            self.graph.map_integers(self.codes, TABLES.lower_case_shifts.iter().copied(), 0);
        self.graph.op("Add", &[self.codes, shifts])
    }

    /// Whether each shows, with the `previous` one, that its text is not in the form NFC.
    pub fn break_nfc(self, previous: Self) -> ValueId {
        let graph = self.graph;
        let pair = graph.op_integer("Mul", previous.codes, CODE_POINTS as i64);
        let pair = graph.op("Add", &[pair, self.codes]);
        let composes =
            graph.map_integers(pair, TABLES.composing_pairs.iter().map(|&pair| (pair, 1)), 0);
        let classes = [self, previous].map(|marks| marks.look_up(&TABLES.combining_classes));
        let is_mark = graph.cast(classes[0], DataType::Bool);
        let is_out_of_order = graph.op("And", &[is_mark, graph.op("Less", &classes)]);
        let with_previous =
            graph.op("Or", &[graph.cast(composes, DataType::Bool), is_out_of_order]);
        graph.op("Or", &[with_previous, self.have(Property::NeverInNfc)])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tables_assume_nothing_false_of_unicode() {
        for character in '\0'..=char::MAX {
            let mut rest = character.to_lowercase().skip(1);
            assert!(!rest.any(char::is_alphanumeric), "{character}");
            if is_unassigned(character as usize) && (character as usize).is_multiple_of(61) {
                assert_eq!(properties(character), 0);
            }
        }
    }
}
