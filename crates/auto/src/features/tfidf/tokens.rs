//! [`gram_hashes`](super::gram_hashes) in an ONNX graph.
//!
//! No standard operator gives the characters of a string, so a text comes as its code points, padded
//! with zeros. The texts of all rows are put in one list, and hashed as `predict` hashes them.

use tabmill_base::text::quoted;
use tabmill_learn::onnx::{Attribute, DataType, Graph, Source, Tensor, ValueId};

use super::characters::{Characters, Property};
use super::{FNV_OFFSET, FNV_PRIME};

/// A word after the last row, so that no list is empty.
const FILLER: [i64; 3] = ['a' as i64, 'a' as i64, 0];
/// A hash that no n-gram has.
const NO_GRAM: i64 = -1;

/// Operations on lists of integers or booleans.
#[derive(Clone, Copy)]
struct Lists<'a>(&'a Graph);

impl Lists<'_> {
    fn of(self, values: &[i64]) -> ValueId {
        self.0.constant(&[values.len()], Tensor::Ints(values))
    }

    fn joined(self, lists: &[ValueId]) -> ValueId {
        self.0.op_with("Concat", lists, &[("axis", Attribute::Int(0))])
    }

    fn at(self, list: ValueId, positions: ValueId) -> ValueId {
        self.0.op("Gather", &[list, positions])
    }

    /// The positions at which a `condition` holds.
    fn positions(self, condition: ValueId) -> ValueId {
        self.0.op("Reshape", &[self.0.op("NonZero", &[condition]), self.of(&[-1])])
    }

    /// For each position, which of those [`Self::positions`] is the last one up to it.
    fn ranks(self, condition: ValueId) -> ValueId {
        let ones = self.0.cast(condition, DataType::Int64);
        self.0.op_integer("Sub", self.0.op("CumSum", &[ones, self.0.integer(0)]), 1)
    }

    /// Gives each position the element that is `by` further on, going round at the ends.
    fn shifted(self, list: ValueId, by: i64) -> ValueId {
        let slice = |start, end| self.0.op("Slice", &[list, self.of(&[start]), self.of(&[end])]);
        self.joined(&[slice(by, i64::MAX), slice(0, by)])
    }

    /// `value` where a `condition` holds, and `list` elsewhere.
    fn replaced(self, list: ValueId, condition: ValueId, value: i64) -> ValueId {
        self.0.op("Where", &[condition, self.of(&[value]), list])
    }

    fn max(self, list: ValueId) -> ValueId {
        self.0.op_with("ReduceMax", &[list], &[("keepdims", Attribute::Int(0))])
    }

    /// One step of [`hash`](super::hash).
    fn hash(self, hash: ValueId, character: ValueId) -> ValueId {
        let mixed = self.0.op("BitwiseXor", &[hash, character]);
        self.low_bits(self.0.op_integer("Mul", mixed, FNV_PRIME.into()))
    }

    fn low_bits(self, list: ValueId) -> ValueId {
        self.0.op_integer("BitwiseAnd", list, u32::MAX.into())
    }
}

/// The length of each row from its first to its last character that `counts`. With `from_start`, it
/// is from the start of the row.
fn extent(graph: &Graph, counts: ValueId, from_start: bool) -> ValueId {
    let counts = graph.cast(counts, DataType::Int64);
    let running_count = |reverse| {
        let reverse = [("reverse", Attribute::Int(reverse))];
        graph.cast(graph.op_with("CumSum", &[counts, graph.integer(1)], &reverse), DataType::Bool)
    };
    let mut is_within = running_count(1);
    if !from_start {
        is_within = graph.op("And", &[is_within, running_count(0)]);
    }
    graph.reduce_sum(graph.cast(is_within, DataType::Double))
}

/// Whether each character shows that the `text` is not in the form NFC, by Unicode's annex 15.
fn breaks_nfc(text: Characters<'_>) -> ValueId {
    let (graph, lists) = (text.graph, Lists(text.graph));
    let class = text.combining_classes();
    let previous_class = lists.shifted(class, -1);
    let is_base = graph.op_integer("Equal", class, 0);
    let base = lists.at(lists.at(text.codes, lists.positions(is_base)), lists.ranks(is_base));
    let reaches_base =
        graph.op("Or", &[lists.shifted(is_base, -1), graph.op("Less", &[previous_class, class])]);
    let joins = graph.op("And", &[reaches_base, text.are_unstable_after(lists.shifted(base, -1))]);
    let is_mark = graph.op("Not", &[is_base]);
    let is_out_of_order = graph.op("And", &[is_mark, graph.op("Less", &[class, previous_class])]);
    graph.op("Or", &[graph.op("Or", &[joins, is_out_of_order]), text.have(Property::NeverInNfc)])
}

/// The `text` in lower case. A capital sigma that ends a word has a form of its own.
fn lower_case(text: Characters<'_>) -> ValueId {
    let (graph, lists) = (text.graph, Lists(text.graph));
    let counts = graph.op("Not", &[text.have(Property::CaseIgnorable)]);
    let is_cased = lists.at(text.have(Property::Cased), lists.positions(counts));
    let is_last = graph.op("Not", &[lists.shifted(is_cased, 1)]);
    let is_final = graph.op("And", &[lists.shifted(is_cased, -1), is_last]);
    let is_final = lists.at(is_final, lists.ranks(counts));
    let is_sigma = graph.op_integer("Equal", text.codes, 'Σ' as i64);
    lists.replaced(text.lower_case(), graph.op("And", &[is_sigma, is_final]), 'ς' as i64)
}

/// The hash of each n-gram of a `text` whose rows end in zeros, and a position in its row.
fn grams(text: Characters<'_>, row_width: ValueId) -> [ValueId; 2] {
    let (graph, lists) = (text.graph, Lists(text.graph));
    let in_word = text.have(Property::InWord);
    let is_before_separator = graph.op("Not", &[lists.shifted(in_word, 1)]);
    let is_last = graph.op("Or", &[is_before_separator, text.have(Property::EndsWord)]);
    // From here on the lists have only the letters and digits.
    let kept = lists.positions(in_word);
    let [letters, is_last] = [lower_case(text), is_last].map(|list| lists.at(list, kept));
    let is_first = lists.shifted(is_last, -1);
    let rows = graph.op("Div", &[kept, row_width]);

    let offset = lists.of(&[FNV_OFFSET.into()]);
    let window = [
        lists.replaced(lists.shifted(letters, -1), is_first, ' ' as i64),
        letters,
        lists.shifted(letters, 1),
        lists.replaced(lists.shifted(letters, 2), lists.shifted(is_last, 1), ' ' as i64),
    ];
    let windows = window.into_iter().fold(offset, |hash, letter| lists.hash(hash, letter));
    let doubled = |hashes| lists.low_bits(graph.op_integer("Mul", hashes, 2));
    let character_grams =
        lists.replaced(graph.op_integer("Add", doubled(windows), 1), is_last, NO_GRAM);

    let [firsts, lasts] = [is_first, is_last].map(|condition| lists.positions(condition));
    let longest = graph.op_integer("Add", lists.max(graph.op("Sub", &[lasts, firsts])), 1);
    let hash_words = |starts: ValueId| {
        graph.fold(longest, graph.op("BitwiseXor", &[starts, offset]), |step, hashes| {
            let positions = graph.op("Add", &[firsts, step]);
            let has_ended = graph.op("Greater", &[positions, lasts]);
            let letter = lists.at(letters, graph.op("Where", &[has_ended, lasts, positions]));
            graph.op("Where", &[has_ended, hashes, lists.hash(hashes, letter)])
        })
    };
    let words = hash_words(graph.op("Sub", &[firsts, firsts]));
    let word_rows = lists.at(rows, firsts);
    let starts_row =
        graph.op("Not", &[graph.op("Equal", &[word_rows, lists.shifted(word_rows, -1)])]);
    let bigrams =
        lists.replaced(doubled(hash_words(lists.shifted(words, -1))), starts_row, NO_GRAM);
    [[character_grams, doubled(words), bigrams], [rows, word_rows, word_rows]]
        .map(|parts| lists.joined(&parts))
}

/// Encodes the `code_points` of a `column` of text as a feature with a [`Source::Text`].
pub fn export_text(graph: &Graph, column: &str, code_points: ValueId) -> ValueId {
    let lists = Lists(graph);
    // With this much padding, all of the filler is in one further row.
    let padding = lists.of(&[0, 0, 0, FILLER.len() as i64]);
    let codes = graph.op("Pad", &[graph.cast(code_points, DataType::Int64), padding]);
    let is_present = graph.cast(codes, DataType::Bool);
    let is_visible = graph.op("Not", &[Characters { graph, codes }.have(Property::Space)]);
    let length = extent(graph, is_present, true);
    let trimmed_length = extent(graph, graph.op("And", &[is_present, is_visible]), false);

    let flat = lists.joined(&[graph.op("Reshape", &[codes, lists.of(&[-1])]), lists.of(&FILLER)]);
    let text = Characters { graph, codes: flat };
    let faults = breaks_nfc(text);
    let message = format!("column {} has text that is not in Unicode form NFC", quoted(column));
    let zero = graph.zero_or_failure(lists.max(graph.cast(faults, DataType::Int64)), &message);
    let row_width = lists.at(graph.op("Shape", &[codes]), graph.op_integer("Add", zero, 1));
    let [hashes, rows] = grams(text, row_width);
    graph.set_source(length, Source::Text { trimmed_length, hashes, rows });
    length
}
