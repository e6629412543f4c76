//! A clause in the user's own names and values. docs/tsetlin.md gives the grammar.

use tabmill_learn::parameters::json;
use tabmill_table::spelling::iso_time;
use tabmill_table::{ColumnSchema, Role};

use super::Tsetlin;
use super::merge::Subject;
use crate::bits::Literal;
use crate::encoding::Test;
use crate::patches::point;

const INDICES: [&str; 3] = ["i", "j", "k"];
const KEYWORDS: [&str; 8] = ["AND", "OR", "NOT", "IS", "MISSING", "HAS", "LACKS", "BIT"];

fn name(column: &str) -> String {
    let is_plain = column.starts_with(|c: char| c.is_alphabetic() || c == '_')
        && column.chars().all(|c| c.is_alphanumeric() || c == '_')
        && !KEYWORDS.contains(&column);
    if is_plain { column.to_owned() } else { format!("`{}`", column.replace('`', "``")) }
}

/// With as few digits as give the same number back.
fn number(value: f64) -> String {
    if value == 0.0 || (1e-5..1e16).contains(&value.abs()) {
        value.to_string()
    } else {
        format!("{value:e}")
    }
}

fn value(column: Option<&ColumnSchema>, value: f64) -> String {
    match column.map(|own| (own.role, own)) {
        Some((Role::Categorical, own)) => json!(own.levels[value as usize]).to_string(),
        Some((_, column)) if let Some(level) = column.level_up_to(value) => {
            json!(level).to_string()
        }
        Some((Role::Datetime, _)) if let Some(time) = iso_time(value) => {
            json!(time.trim_end_matches("T00:00:00")).to_string()
        }
        _ => number(value),
    }
}

impl Tsetlin {
    pub(super) fn worded(&self, literals: &[Literal], columns: &[&ColumnSchema]) -> String {
        let design = &self.machine.design;
        let mut parts = Vec::new();
        for group in literals.chunk_by(|a, b| self.meaning(a.bit).0 == self.meaning(b.bit).0) {
            // Comparisons are false for a gap, so a negated bit must say if it lets one through.
            let is_present =
                |own: &Literal| own.is_negated == (self.meaning(own.bit).1 == Test::Missing);
            let bars_gaps = !design.is_fuzzy() && group.iter().any(is_present);
            let compares =
                |own: &Literal| matches!(self.meaning(own.bit).1, Test::Above(_) | Test::Flag);
            let is_said = |own: &&Literal| {
                self.meaning(own.bit).1 == Test::Missing && bars_gaps && group.iter().any(compares)
            };
            let needed = group.iter().filter(|own| !is_said(own));
            parts.extend(needed.map(|&own| self.condition(own, bars_gaps, columns)));
        }
        let rule = if design.is_fuzzy() {
            format!("MOST OF ({})", parts.join("; "))
        } else {
            parts.join(" AND ")
        };
        match &design.patches {
            Some(patches) => {
                format!("AT SOME {}: {rule}", INDICES[..patches.image.axes].join(", "))
            }
            None => rule,
        }
    }

    fn subject(&self, subject: Subject, columns: &[&ColumnSchema]) -> String {
        let (feature, image) =
            match (subject, self.machine.design.patches.as_ref().map(|own| own.image)) {
                (Subject::Feature(feature), Some(image)) => (feature, image),
                (Subject::Feature(feature), None) => return name(&columns[feature].name),
                (Subject::Axis(axis), image) => {
                    return INDICES[axis + image.map_or(3, |own| own.axes) - 3].to_owned();
                }
            };
        let offsets = point(feature / image.channels, image.sides);
        let index = |(&offset, index): (&usize, &str)| {
            if offset == 0 { index.to_owned() } else { format!("{index}+{offset}") }
        };
        let channel = (image.channels > 1).then(|| (feature % image.channels).to_string());
        let indices: Vec<String> =
            offsets[3 - image.axes..].iter().zip(INDICES).map(index).chain(channel).collect();
        format!("x[{}]", indices.join(", "))
    }

    fn condition(
        &self,
        Literal { bit, is_negated }: Literal,
        bars_gaps: bool,
        columns: &[&ColumnSchema],
    ) -> String {
        let (subject, test) = self.meaning(bit);
        let feature = if let Subject::Feature(feature) = subject { Some(feature) } else { None };
        let own = self.subject(subject, columns);
        let shown = |number| value(feature.map(|at| columns[at]), number);
        let either =
            |plain: &'static str, negated: &'static str| if is_negated { negated } else { plain };
        let comparison = match test {
            Test::Above(cut) => format!("{own} {} {}", either(">", "<="), shown(cut)),
            Test::Flag => format!("{own} = {}", either("1", "0")),
            Test::Equals(value) => return format!("{own} {} {}", either("=", "!="), shown(value)),
            Test::Missing => return format!("{own} {}", either("IS MISSING", "IS NOT MISSING")),
            Test::Word(word) => {
                return format!(
                    "{own} {} {}",
                    either("HAS", "LACKS"),
                    json!(self.encoding.words[word])
                );
            }
            Test::Digit { digit, .. } => {
                return format!("{own} {} BIT {digit}", either("HAS", "LACKS"));
            }
            Test::Brighter(margin) => {
                return format!("CONTRAST({own}) {} {}", either(">", "<="), number(margin));
            }
            Test::Within(low, high) => {
                let ends = [(">", low), ("<=", high)].into_iter().filter(|own| own.1.is_finite());
                let ends: Vec<_> =
                    ends.map(|(sign, end)| format!("{own} {sign} {}", shown(end))).collect();
                return format!("{}({})", either("", "NOT "), ends.join(" AND "));
            }
        };
        let admits_gaps =
            is_negated && !bars_gaps && feature.is_some_and(|at| self.encoding.fills[at].is_nan());
        if admits_gaps { format!("({comparison} OR {own} IS MISSING)") } else { comparison }
    }
}
