//! Chooses the format of a column from its evidence, that of its table, and that of a model.

use crate::parse::number::{PERCENT, UNITS_WITH_POINTS};
use crate::parse::{
    CellKind, Evidence, NotationResolver, ScaleMatch, TableEvidence, normalize_name,
};

impl NotationResolver {
    /// The format of a column, or `None` if its cells conflict or nothing resolves their ambiguity.
    pub(crate) fn format(&self, name: &str, kind: CellKind, evidence: Evidence) -> Option<usize> {
        let earlier = self.columns().get(name).copied().filter(|earlier| earlier.kind == kind);
        match earlier.filter(|earlier| earlier.evidence.depends_on_format()) {
            Some(earlier) => Some(earlier.format),
            None => self.choose_format(name, kind, evidence),
        }
    }

    /// [`Self::format`] without regard to earlier batches.
    pub(crate) fn choose_format(
        &self,
        name: &str,
        kind: CellKind,
        evidence: Evidence,
    ) -> Option<usize> {
        let is_plain = kind == CellKind::Number && !evidence.is_formatted;
        if is_plain && (evidence.proves[0] || self.table_evidence.has_typed_numbers) {
            return Some(0);
        }
        if let Some(requested) = self.requested.format(kind) {
            return Some(requested);
        }
        let format = match (evidence.proves, kind) {
            ([true, true], _) => None,
            ([true, false], _) => Some(0),
            ([false, true], _) => Some(1),
            _ if !evidence.is_ambiguous => Some(0),
            (_, CellKind::Number) => self.choose_number_format(name, evidence),
            (_, CellKind::Date) => self.choose_date_format(name, evidence),
        };
        // Dates with slashes do not prove that dotted ones beside them have the month first.
        format.filter(|&format| {
            format == 0 || !(evidence.has_dotted_dates && evidence.has_other_ambiguous)
        })
    }

    /// For numbers such as `1.234`. In order of priority: a column that is certain to have
    /// thousands, the other columns, a column that is likely to, the model, and the delimiter and
    /// currency.
    fn choose_number_format(&self, name: &str, evidence: Evidence) -> Option<usize> {
        let TableEvidence { has_commas, has_semicolons, has_typed_numbers, .. } =
            self.table_evidence;
        let cells = evidence.thousands;
        let scale_match = self
            .hints
            .scales
            .get(&normalize_name(name))
            .map_or(ScaleMatch::Unknown, |scale| scale.compare(&cells));
        // A dollar price with a point, such as `$12.345`, may really have three decimals.
        let is_price = evidence.unit.is_some_and(|unit| {
            unit != PERCENT && (!UNITS_WITH_POINTS.contains(&unit) || cells.format() == Some(0))
        });
        let (are_thousands, is_certain) = match scale_match {
            ScaleMatch::Thousands => (true, cells.are_several()),
            ScaleMatch::Decimals => (false, false),
            _ if is_price && cells.are_large_prices() => (true, true),
            ScaleMatch::Either | ScaleMatch::Unknown => (cells.are_likely(), cells.are_certain()),
        };
        let as_thousands = cells.format().filter(|_| are_thousands);
        let is_plain = !evidence.is_formatted;
        let [proves_points, proves_commas] = self.table_evidence.proven[CellKind::Number as usize];
        let may_be_thousands = proves_commas || (has_semicolons && !proves_points);
        let defaults_to_point = match evidence.unit {
            _ if may_be_thousands => false,
            _ if is_plain => has_commas || scale_match != ScaleMatch::Either,
            Some(unit) if UNITS_WITH_POINTS.contains(&unit) => true,
            _ => has_commas && !has_typed_numbers && cells.format() == Some(0),
        };
        (as_thousands.filter(|_| is_certain))
            .or(self.proven(CellKind::Number))
            .or(as_thousands)
            .or(self.stored.format(CellKind::Number).filter(|_| !(is_plain && has_commas)))
            .or(defaults_to_point.then_some(0))
            .or((has_semicolons && cells.are_round_with_points()).then_some(1))
    }

    /// Dotted dates have the day first in every country that writes them.
    fn choose_date_format(&self, name: &str, evidence: Evidence) -> Option<usize> {
        if evidence.has_other_ambiguous {
            return self.proven(CellKind::Date).or(self.stored.format(CellKind::Date));
        }
        let expected = self.hints.dotted_orders.get(&normalize_name(name)).copied();
        let stored = expected.or(self.stored.date_order);
        match self.table_evidence.proven_by_dotted {
            [true, true] => None,
            [false, false] => Some(stored.map_or(0, |order| order as usize)),
            [_, month_first] => Some(usize::from(month_first)),
        }
    }

    /// The format that the columns of this `kind` prove, unless they disagree.
    fn proven(&self, kind: CellKind) -> Option<usize> {
        let [first, second] = self.table_evidence.proven[kind as usize];
        (first != second).then_some(usize::from(second))
    }
}
