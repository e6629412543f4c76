//! Matches a cell with a level: by its exact text, or else without case and outer spaces, or else as
//! a number.

use std::collections::{BTreeMap, BTreeSet};

use tabmill_table::{Value, parse};
use unicode_normalization::UnicodeNormalization;

use super::Feature;
use crate::builder::{Argument, Builder, Scalar};
use crate::dialect::Dialect;
use crate::expressions::Expr;
use crate::steps::Steps;

const OUTER_SPACES: &str = " \t\n\r\u{a0}";
/// It is trimmed only beside East Asian letters, since a database in Latin-1 would refuse it.
const IDEOGRAPHIC_SPACE: char = '\u{3000}';
/// The most texts that a `CASE` lists, where the database has something faster.
const MAX_BRANCHES: usize = 16;
/// From here a double cannot tell neighbouring integers apart.
const MAX_EXACT: f64 = (1_u64 << 53) as f64;

/// From a text to the position of its level.
type Positions = BTreeMap<String, usize>;

/// Other texts that a database may give for the cell that had this `level`.
fn spellings(level: &str) -> Vec<String> {
    let mut spellings = vec![level.to_owned(), format!("{level}.0")];
    spellings.extend(level.strip_suffix(".0").map(str::to_owned));
    spellings.extend(level.parse::<i64>().ok().map(|integer| integer.to_string()));
    if let Some(time) = parse::unambiguous_seconds(level).and_then(parse::iso_time) {
        spellings.push(time.replace('T', " "));
        spellings.extend(time.strip_suffix("T00:00:00").map(str::to_owned));
    }
    spellings
}

impl Feature<'_> {
    /// The position of the cell's level, or NULL.
    pub fn level(&self, builder: &mut Builder) -> Scalar {
        let levels = self.column.labels();
        if levels.is_empty() {
            return f64::NAN.into();
        }
        let dialect = self.cell.dialect;
        let position = |text: &str| {
            self.encode(Value::Text(text))
                .filter(|_| dialect.holds(text))
                .map(|position| position as usize)
        };
        let (mut exact, mut inexact) = (Positions::new(), Positions::new());
        let mut key_counts = BTreeMap::<String, usize>::new();
        levels
            .iter()
            .for_each(|level| *key_counts.entry(parse::normalize(level)).or_default() += 1);
        let is_shared = |key: &String| key_counts.get(key).is_some_and(|&count| count > 1);
        // Where case tells levels apart, a cell still matches one without its outer spaces.
        let trimmed: Positions = (levels.iter())
            .filter(|level| level.trim() == *level && is_shared(&parse::normalize(level)))
            .filter_map(|level| Some((level.clone(), position(level)?)))
            .collect();
        for spelling in levels.iter().flat_map(|level| spellings(level)) {
            let key = parse::normalize(&spelling);
            // With the space it cannot match exactly.
            let found = position(&format!("{key} \t")).filter(|_| !is_shared(&key));
            if let Some(found) = found {
                inexact.insert(key.nfd().collect(), found);
                inexact.insert(key, found);
            }
            let own =
                position(&spelling).filter(|&own| levels[own] == spelling || found != Some(own));
            exact.extend(own.map(|own| (spelling, own)));
        }
        let text = builder.expressions.source(format!("({})", self.cell.text()));
        let mut attempts = vec![find(builder, text, &exact)];
        if !trimmed.is_empty() {
            let spaces = dialect.string(OUTER_SPACES);
            let text = builder.expressions.add(format!("trim({text}, {spaces})"));
            attempts.push(find(builder, text, &trimmed));
        }
        let key = normalized(builder, text, inexact.keys());
        attempts.push(find(builder, key, &inexact));
        attempts.extend(self.level_of_number(builder).map(|position| position.to_string()));
        let expr = builder.expressions.add(format!("coalesce({})", attempts.join(", ")));
        let positions = Vec::from_iter((0..levels.len()).map(|position| position as f64));
        Scalar::steps(Argument { expr, levels: Some(levels.len()) }, Steps::of_table(&positions))
    }

    /// The position for a cell whose type is a number or a boolean, if any level is one.
    fn level_of_number(&self, builder: &mut Builder) -> Option<Expr> {
        let numbers =
            self.column.labels().iter().filter_map(|level| parse::parse_plain(level)?.number());
        let pairs = Vec::from_iter(
            numbers
                .filter(|number| number.abs() < MAX_EXACT)
                .filter_map(|number| Some((number, self.encode(Value::Float(number))?))),
        );
        pairs.first()?;
        let x = &self.cell.sql;
        let expr = builder.expressions.source(match self.cell.dialect {
            Dialect::DuckDb => {
                format!("CASE WHEN typeof({x}) <> 'VARCHAR' THEN TRY_CAST({x} AS DOUBLE) END")
            }
            Dialect::Postgres => format!(
                "CASE WHEN pg_typeof({x}) = 'bool'::regtype THEN {x}::text::bool::int \
                 WHEN pg_typeof({x}) = 'float4'::regtype THEN {x}::text::float4 \
                 WHEN pg_typeof({x}) = ANY ('{{int2,int4,int8,float8,numeric}}'::regtype[]) \
                 THEN {x}::text::float8 END"
            ),
            Dialect::Sqlite => format!("CASE WHEN typeof({x}) IN ('integer', 'real') THEN {x} END"),
        });
        let steps = Steps::of_pairs(pairs, f64::next_down, f64::NAN);
        Some(builder.look_up(Argument { expr, levels: None }, &steps, true))
    }
}

/// `text` without outer spaces, and in lower case as far as the letters of the `keys` go. Only
/// DuckDB's `lower` knows more than ASCII in every installation.
fn normalized<'k>(
    builder: &mut Builder,
    text: Expr,
    keys: impl Iterator<Item = &'k String>,
) -> Expr {
    let dialect = builder.dialect;
    let letters = BTreeSet::from_iter(keys.flat_map(|key| key.chars()).filter(|c| !c.is_ascii()));
    let mut spaces = OUTER_SPACES.to_owned();
    spaces.extend(letters.range(IDEOGRAPHIC_SPACE..).next().map(|_| IDEOGRAPHIC_SPACE));
    let spaces = dialect.string(&spaces);
    let mut key = builder.expressions.add(format!("lower(trim({text}, {spaces}))"));
    let pairs = letters.into_iter().filter_map(|lower| {
        let upper = lower.to_uppercase().next()?;
        upper.to_lowercase().eq([lower]).then_some((upper, lower)).filter(|_| upper != lower)
    });
    match dialect {
        Dialect::DuckDb => {}
        Dialect::Postgres => {
            let (upper, lower): (String, String) = pairs.unzip();
            if !upper.is_empty() {
                key = builder.expressions.add(format!("translate({key}, '{upper}', '{lower}')"));
            }
        }
        Dialect::Sqlite => {
            for (upper, lower) in pairs {
                key = builder.expressions.add(format!("replace({key}, '{upper}', '{lower}')"));
            }
        }
    }
    key
}

/// The position of `text`, or NULL.
fn find(builder: &mut Builder, text: Expr, positions: &Positions) -> String {
    let dialect = builder.dialect;
    match dialect {
        _ if positions.is_empty() => "CAST(NULL AS INTEGER)".to_owned(),
        Dialect::Postgres if positions.len() > MAX_BRANCHES => {
            let object = dialect.string(&serde_json::json!(positions).to_string());
            format!("({object}::jsonb ->> {text})::int")
        }
        Dialect::DuckDb if positions.len() > MAX_BRANCHES => {
            let keys = Vec::from_iter(positions.keys().map(|key| dialect.string(key))).join(", ");
            let list = &mut builder.lists.integers;
            let before = list.extend(positions.values().map(|&position| position as f64)) - 1;
            format!("{}[{before} + list_position([{keys}], {text})]", list.column)
        }
        _ => {
            let branch = |(key, position): (&String, _)| {
                let mut key = dialect.string(key);
                if positions.len() > MAX_BRANCHES {
                    key = dialect.one_of_many(key, text);
                }
                format!(" WHEN {key} THEN {position}")
            };
            format!("CASE {text}{} END", String::from_iter(positions.iter().map(branch)))
        }
    }
}
