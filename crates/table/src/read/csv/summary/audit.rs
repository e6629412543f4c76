//! Decides which candidate rows are summaries, by comparing their numbers with nearby rows.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};

use indexmap::IndexMap;
use tabmill_base::text::quoted;
use tabmill_base::{Context, Error, Result};

use super::evidence::{self, Moments, SummaryValue};
use super::{SummaryDetector, SummaryLabel};
use crate::read::delimited::is_empty;
use crate::read::memory;
use crate::read::summary_words::Statistic;
use crate::read::text::{TextBatch, line_ends};
use crate::read::workbook::UNSAVED_FORMULA;

/// A subtotal is compared with up to this many groups above it, and with the whole table.
const MAX_GROUPS: usize = 256;
/// Once the failed searches for one kind of label outnumber the successful ones by this much, its
/// rows are probably data. There may be millions of them, so each gets only `FEW_GROUPS`.
const MAX_FAILED_SEARCHES: isize = 32;
const FEW_GROUPS: usize = 8;
/// A match with less evidence than this counts as a coincidence.
const MIN_SUSPICIOUS_BITS: f64 = 3.0;

/// The summary rows of a file.
#[derive(Default)]
pub(in crate::read::csv) struct Summaries {
    /// The sorted byte offsets of the rows in the file's text.
    pub offsets: Vec<usize>,
    /// Describes the first of them, for the note.
    pub example: String,
}

/// Collects the candidates of a file, and the statistics of the rows between them.
pub(in crate::read::csv) struct Audit<'a> {
    detector: &'a SummaryDetector,
    candidates: Vec<Candidate>,
    /// The rows before each candidate, and then those after the last.
    runs: Vec<Run>,
}

/// Consecutive rows that have numbers and are not candidates.
#[derive(Clone)]
struct Run {
    rows: usize,
    columns: Vec<Moments>,
}

struct Candidate {
    offset: usize,
    line: usize,
    column: usize,
    label: String,
    statistic: Statistic,
    /// Whether the label names the group above it, as `North Total` does.
    names_group: bool,
    values: Vec<Option<SummaryValue>>,
    /// The evidence that the row summarises others, or `None` if its numbers match no rows.
    bits: Option<f64>,
}

#[derive(Clone, Copy, PartialEq)]
enum Verdict {
    Data,
    /// The numbers match, but have too few digits to rule out a coincidence.
    WeakMatch,
    Doubtful,
    Summary,
}

impl Run {
    fn new(width: usize) -> Self {
        Self { rows: 0, columns: vec![Moments::EMPTY; width] }
    }

    fn add(&mut self, numbers: impl Iterator<Item = Option<f64>>) {
        let mut has_number = false;
        for (column, number) in self.columns.iter_mut().zip(numbers) {
            number.into_iter().for_each(|number| column.add(number));
            has_number |= number.is_some();
        }
        self.rows += usize::from(has_number);
    }

    fn merge(&mut self, other: &Self) {
        self.rows += other.rows;
        self.columns
            .iter_mut()
            .zip(&other.columns)
            .for_each(|(column, moments)| column.merge(moments));
    }

    /// Adds a candidate that matches no rows, since it is data and counts in later summaries.
    fn add_if_data(&mut self, candidate: &Candidate) {
        if candidate.bits.is_none() {
            self.add(candidate.values.iter().map(|cell| cell.map(|cell| cell.value)));
        }
    }
}

impl<'a> Audit<'a> {
    pub fn new(detector: &'a SummaryDetector) -> Self {
        let runs = vec![Run::new(detector.numeric_columns.len())];
        Self { detector, candidates: Vec::new(), runs }
    }

    /// Adds the rows of `lines` that lie in `span`.
    pub fn read(
        &mut self,
        lines: &TextBatch<'_>,
        span: std::ops::Range<usize>,
        delimiter: u8,
        context: &Context<'_>,
    ) -> Result<()> {
        let mut counted_to = span.start;
        let mut line = lines.line(span.start);
        let mut rows = lines.rows(span, delimiter);
        let mut cells = Vec::new();
        let mut last_data = Vec::new();
        loop {
            let start = rows.offset;
            // An open quote is reported when the rows are parsed.
            if !rows.next(&mut cells).unwrap_or(false) {
                return Ok(());
            }
            if let Some(label) = self.detector.label(&cells) {
                line += line_ends(&lines.text[counted_to..start]);
                counted_to = start;
                self.push(&label, &cells, &last_data, lines.bytes_before + start, line);
                if self.candidates.len().is_multiple_of(1024) {
                    context.check()?;
                    memory::check(self.candidates.len() * size_of::<(Candidate, Run)>(), 0)?;
                }
            } else if !is_empty(&cells) {
                self.runs[self.candidates.len()].add(self.detector.numbers(&cells));
                std::mem::swap(&mut cells, &mut last_data);
            }
        }
    }

    fn push(
        &mut self,
        label: &SummaryLabel<'_>,
        cells: &[Cow<'_, str>],
        last_data: &[Cow<'_, str>],
        offset: usize,
        line: usize,
    ) {
        let group = label.phrase.rest.trim_start_matches("for ").trim_start_matches("of ");
        let numbers = self.detector.numbers(cells).zip(&self.detector.numeric_columns);
        let value = |(number, column): (Option<f64>, &super::NumericColumn)| {
            number.filter(|_| column.index != label.column).map(SummaryValue::new)
        };
        let values: Vec<_> = numbers.map(value).collect();
        // A workbook that was never calculated has formulas here, where rows of data have numbers.
        let has_only_formulas = !label.text.is_empty()
            && values.iter().all(Option::is_none)
            && cells.iter().any(|cell| cell.starts_with(UNSAVED_FORMULA));
        self.candidates.push(Candidate {
            offset,
            line,
            column: label.column,
            label: label.text.to_owned(),
            statistic: label.phrase.statistic,
            names_group: !group.is_empty() && last_data.iter().any(|cell| cell == group),
            values,
            bits: has_only_formulas.then_some(f64::INFINITY),
        });
        self.runs.push(Run::new(self.detector.numeric_columns.len()));
    }

    /// Scores each candidate against the rows above it, and then against those below.
    /// Returns the statistics of all rows of data.
    fn score_candidates(&mut self, context: &Context<'_>) -> Result<Run> {
        let all = self.score_against_earlier_rows(context)?;
        self.candidates.reverse();
        self.runs.reverse();
        self.score_against_earlier_rows(context)?;
        self.candidates.reverse();
        self.runs.reverse();
        Ok(all)
    }

    fn score_against_earlier_rows(&mut self, context: &Context<'_>) -> Result<Run> {
        let mut all = Run::new(self.detector.numeric_columns.len());
        let mut failed_searches = HashMap::new();
        for index in 0..self.candidates.len() {
            context.check()?;
            all.merge(&self.runs[index]);
            let Candidate { statistic, column, names_group, bits, .. } = self.candidates[index];
            if bits.is_none() {
                let failures = failed_searches.entry((statistic, column, names_group)).or_insert(0);
                let groups = if *failures < MAX_FAILED_SEARCHES { MAX_GROUPS } else { FEW_GROUPS };
                let bits = self.best_fit(index, &all, groups);
                *failures +=
                    if bits.is_some_and(|bits| bits >= MIN_SUSPICIOUS_BITS) { -1 } else { 1 };
                self.candidates[index].bits = bits;
            }
            if index + 1 < self.candidates.len() {
                all.add_if_data(&self.candidates[index]);
            }
        }
        Ok(all)
    }

    /// The evidence for the best-matching range of rows, penalised for the number of ranges tried.
    fn best_fit(&self, index: usize, all: &Run, groups: usize) -> Option<f64> {
        let Candidate { statistic, values, .. } = &self.candidates[index];
        values.iter().flatten().next()?;
        let fit = |rows: &Run| {
            evidence::of_row(*statistic, values, &rows.columns).filter(|_| rows.rows > 0)
        };
        let mut best = fit(all);
        let mut rows = Run::new(values.len());
        let mut tried = 0_f64;
        for earlier in (0..=index).rev().take(groups) {
            let before = rows.rows;
            if earlier < index {
                rows.add_if_data(&self.candidates[earlier]);
            }
            rows.merge(&self.runs[earlier]);
            if rows.rows > before {
                tried += 1.0;
                // Only the nearest rows can match with zero evidence, as a group of one row does.
                let bits = fit(&rows).map(|bits| bits - tried.log2()).filter(|&bits| bits >= 0.0);
                best = best.into_iter().chain(bits).reduce(f64::max);
            }
            if best.is_some_and(|bits| bits > required_bits(Statistic::All)) {
                break;
            }
        }
        best
    }

    /// Groups the candidates that get one verdict: those with the same label and column, and those
    /// whose labels name the group above them.
    fn kinds(&self) -> Vec<Vec<usize>> {
        let mut kinds: IndexMap<_, Vec<usize>> = IndexMap::new();
        for (index, candidate) in self.candidates.iter().enumerate() {
            let label = (!candidate.names_group).then_some(&candidate.label);
            kinds.entry((candidate.statistic, candidate.column, label)).or_default().push(index);
        }
        kinds.into_values().collect()
    }

    /// The labels that at least `min_rows` rows have without being summaries, with their columns.
    pub fn levels(
        mut self,
        min_rows: usize,
        context: &Context<'_>,
    ) -> Result<Vec<(String, usize)>> {
        let all = self.score_candidates(context)?;
        let verdicts = self.verdicts(&all);
        let is_level = |kind: &Vec<usize>| {
            kind.len() >= min_rows
                && matches!(verdicts[kind[0]], Verdict::Data | Verdict::WeakMatch)
        };
        let members = self.kinds().into_iter().filter(is_level).flatten();
        let members = members.map(|index| &self.candidates[index]);
        let levels: HashSet<_> = members.map(|member| (&member.label, member.column)).collect();
        Ok(levels.into_iter().map(|(label, column)| (label.clone(), column)).collect())
    }

    fn verdict(&self, kind: &[usize], kinds: usize) -> Verdict {
        let members = || kind.iter().map(|&index| &self.candidates[index]);
        let first = &self.candidates[kind[0]];
        let fitting = members().filter(|member| member.bits.is_some()).count();
        let bits: f64 = members().filter_map(|member| member.bits).sum();
        let labels: HashSet<_> = members().map(|member| &member.label).collect();
        let is_sure = first.statistic == Statistic::Subtotal
            || (first.statistic == Statistic::Total && labels.len() > 1);
        // With many labels, or many rows of one label, some match by coincidence.
        let required = required_bits(first.statistic) + (kinds as f64).log2();
        let is_significant = bits >= required.max(kind.len() as f64);
        match fitting == kind.len() {
            true if is_sure || is_significant => Verdict::Summary,
            true => Verdict::WeakMatch,
            false if is_sure || (is_significant && fitting * 2 >= kind.len()) => Verdict::Doubtful,
            false => Verdict::Data,
        }
    }

    fn verdicts(&self, all: &Run) -> Vec<Verdict> {
        let count = self.candidates.len();
        let kinds = self.kinds();
        let mut verdicts = vec![Verdict::Data; count];
        for kind in &kinds {
            let verdict = self.verdict(kind, kinds.len());
            kind.iter().for_each(|&index| verdicts[index] = verdict);
        }
        // A row such as a minimum gives little evidence alone. It is accepted if every row of its
        // kind is next to another summary.
        let alone = verdicts.clone();
        let downwards = (1..count).map(|index| (index - 1, index));
        for (from, to) in
            downwards.clone().chain(downwards.rev().map(|(upper, lower)| (lower, upper)))
        {
            let are_adjacent = self.runs[from.max(to)].rows == 0;
            if are_adjacent
                && verdicts[from] == Verdict::Summary
                && verdicts[to] == Verdict::WeakMatch
            {
                verdicts[to] = Verdict::Summary;
            }
        }
        for kind in &kinds {
            if kind.iter().any(|&index| verdicts[index] == Verdict::WeakMatch) {
                kind.iter().for_each(|&index| verdicts[index] = alone[index]);
            }
        }
        // At the end of the table, a unique label becomes doubtful on less evidence.
        let first_trailing =
            (0..count).rev().take_while(|&index| self.runs[index + 1].rows == 0).last();
        let last_summary = verdicts.iter().rposition(|&verdict| verdict == Verdict::Summary);
        for index in kinds.iter().filter(|kind| kind.len() == 1).map(|kind| kind[0]) {
            let Candidate { statistic, values, bits, label, .. } = &self.candidates[index];
            let is_last =
                first_trailing.is_some_and(|first| index >= first) && Some(index) > last_summary;
            let is_suspect = last_summary >= first_trailing
                || bits.is_some_and(|bits| bits >= MIN_SUSPICIOUS_BITS)
                || evidence::resembles(*statistic, values, &all.columns);
            if is_last && is_suspect && !label.is_empty() {
                verdicts[index] = Verdict::Doubtful;
            }
        }
        verdicts
    }

    /// Returns the summary rows. A doubtful row is one if `drops_doubtful`, and otherwise an error.
    pub fn finish(mut self, drops_doubtful: bool, context: &Context<'_>) -> Result<Summaries> {
        let all = self.score_candidates(context)?;
        let verdicts = self.verdicts(&all);
        let with_verdicts = || self.candidates.iter().zip(verdicts.iter().copied());
        let doubtful =
            with_verdicts().filter(|&(_, verdict)| verdict == Verdict::Doubtful && !drops_doubtful);
        if let Some((row, _)) = doubtful.min_by_key(|(row, _)| row.bits.is_some()) {
            return Err(Error::data(format!(
                "{} looks like a row of totals or another summary, but its numbers do not prove it. \
                 Say summary_rows=drop to leave such rows out, or summary_rows=keep if they are \
                 data (--read, or read=)",
                row.description()
            )));
        }
        let is_dropped = |verdict| matches!(verdict, Verdict::Summary | Verdict::Doubtful);
        let dropped =
            || with_verdicts().filter(|&(_, verdict)| is_dropped(verdict)).map(|(row, _)| row);
        Ok(Summaries {
            offsets: dropped().map(|row| row.offset).collect(),
            example: dropped().next().map(Candidate::description).unwrap_or_default(),
        })
    }
}

impl Candidate {
    fn description(&self) -> String {
        match self.label.as_str() {
            "" => format!("line {}", self.line),
            label => format!("{} on line {}", quoted(label), self.line),
        }
    }
}

/// The evidence that confirms a summary. Words that are often ordinary levels need more.
fn required_bits(statistic: Statistic) -> f64 {
    match statistic {
        Statistic::Subtotal | Statistic::Total => 8.0,
        Statistic::All => 16.0,
        _ => 12.0,
    }
}
