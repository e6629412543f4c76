//! Writing a clause with the user's column names and values. docs/models/tsetlin.md gives the grammar.

use tabmill_learn::parameters::json;
use tabmill_table::parse::iso_time;
use tabmill_table::{ColumnSchema, Role};

use super::TsetlinModel;
use super::simplify::Subject;
use crate::bits::Literal;
use crate::encoding::Test;
use crate::patches::unravel_index;

const INDICES: [&str; 3] = ["i", "j", "k"];
const KEYWORDS: [&str; 8] = ["AND", "OR", "NOT", "IS", "MISSING", "HAS", "LACKS", "BIT"];

fn format_name(column: &str) -> String {
    let is_plain = column.starts_with(|c: char| c.is_alphabetic() || c == '_')
        && column.chars().all(|c| c.is_alphanumeric() || c == '_')
        && !KEYWORDS.contains(&column);
    if is_plain { column.to_owned() } else { format!("`{}`", column.replace('`', "``")) }
}

/// Uses the fewest digits that parse back to the same number.
fn format_number(value: f64) -> String {
    if value == 0.0 || (1e-5..1e16).contains(&value.abs()) {
        value.to_string()
    } else {
        format!("{value:e}")
    }
}

fn format_value(column: Option<&ColumnSchema>, value: f64) -> String {
    match column.map(|column| (column.role, column)) {
        Some((Role::Categorical, column)) => json!(column.levels[value as usize]).to_string(),
        Some((_, column)) if let Some(level) = column.level_up_to(value) => {
            json!(level).to_string()
        }
        Some((Role::Datetime, _)) if let Some(time) = iso_time(value) => {
            json!(time.trim_end_matches("T00:00:00")).to_string()
        }
        _ => format_number(value),
    }
}

impl TsetlinModel {
    pub(super) fn rule_text(&self, literals: &[Literal], columns: &[&ColumnSchema]) -> String {
        let arch = &self.machine.arch;
        let mut parts = Vec::new();
        for group in literals.chunk_by(|a, b| self.test_of(a.bit).0 == self.test_of(b.bit).0) {
            // A comparison is false for a missing value, so a negated one must say if it admits
            // those.
            let is_present = |literal: &Literal| {
                literal.is_negated == (self.test_of(literal.bit).1 == Test::Missing)
            };
            let excludes_missing = !arch.is_fuzzy() && group.iter().any(is_present);
            let compares = |literal: &Literal| {
                matches!(self.test_of(literal.bit).1, Test::Above(_) | Test::Flag)
            };
            let is_implied = |literal: &&Literal| {
                self.test_of(literal.bit).1 == Test::Missing
                    && excludes_missing
                    && group.iter().any(compares)
            };
            let needed = group.iter().filter(|literal| !is_implied(literal));
            parts.extend(
                needed.map(|&literal| self.condition_text(literal, excludes_missing, columns)),
            );
        }
        let rule = if arch.is_fuzzy() {
            format!("MOST OF ({})", parts.join("; "))
        } else {
            parts.join(" AND ")
        };
        match &arch.patches {
            Some(patches) => {
                format!("AT SOME {}: {rule}", INDICES[..patches.image.axes].join(", "))
            }
            None => rule,
        }
    }

    fn subject_text(&self, subject: Subject, columns: &[&ColumnSchema]) -> String {
        let (feature, image) =
            match (subject, self.machine.arch.patches.as_ref().map(|patches| patches.image)) {
                (Subject::Feature(feature), Some(image)) => (feature, image),
                (Subject::Feature(feature), None) => return format_name(&columns[feature].name),
                (Subject::Axis(axis), image) => {
                    return INDICES[axis + image.map_or(3, |image| image.axes) - 3].to_owned();
                }
            };
        let offsets = unravel_index(feature / image.channels, image.sides);
        let index = |(&offset, index): (&usize, &str)| {
            if offset == 0 { index.to_owned() } else { format!("{index}+{offset}") }
        };
        let channel = (image.channels > 1).then(|| (feature % image.channels).to_string());
        let indices: Vec<String> =
            offsets[3 - image.axes..].iter().zip(INDICES).map(index).chain(channel).collect();
        format!("x[{}]", indices.join(", "))
    }

    fn condition_text(
        &self,
        Literal { bit, is_negated }: Literal,
        excludes_missing: bool,
        columns: &[&ColumnSchema],
    ) -> String {
        let (subject, test) = self.test_of(bit);
        let feature = if let Subject::Feature(feature) = subject { Some(feature) } else { None };
        let name = self.subject_text(subject, columns);
        let shown = |number| format_value(feature.map(|feature| columns[feature]), number);
        let either =
            |plain: &'static str, negated: &'static str| if is_negated { negated } else { plain };
        let comparison = match test {
            Test::Above(cut) => format!("{name} {} {}", either(">", "<="), shown(cut)),
            Test::Flag if feature.is_some_and(|feature| columns[feature].is_boolean) => {
                format!("{name} {}", either("is yes", "is no"))
            }
            Test::Flag => format!("{name} = {}", either("1", "0")),
            Test::Equals(value) => return format!("{name} {} {}", either("=", "!="), shown(value)),
            Test::Missing => return format!("{name} {}", either("IS MISSING", "IS NOT MISSING")),
            Test::Word(word) => {
                return format!(
                    "{name} {} {}",
                    either("HAS", "LACKS"),
                    json!(self.encoding.words[word])
                );
            }
            Test::Digit { digit, .. } => {
                return format!("{name} {} BIT {digit}", either("HAS", "LACKS"));
            }
            Test::Brighter(margin) => {
                return format!("CONTRAST({name}) {} {}", either(">", "<="), format_number(margin));
            }
            Test::Within(low, high) => {
                let ends =
                    [(">", low), ("<=", high)].into_iter().filter(|(_, end)| end.is_finite());
                let ends: Vec<_> =
                    ends.map(|(sign, end)| format!("{name} {sign} {}", shown(end))).collect();
                return format!("{}({})", either("", "NOT "), ends.join(" AND "));
            }
        };
        let admits_missing = is_negated
            && !excludes_missing
            && feature.is_some_and(|feature| self.encoding.fill_values[feature].is_nan());
        if admits_missing { format!("({comparison} OR {name} IS MISSING)") } else { comparison }
    }
}
