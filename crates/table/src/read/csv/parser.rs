//! Turns batches of text into columns, and audits the file once a row may be a summary.

use std::ops::ControlFlow::{Break, Continue};

use tabmill_base::{Context, Result};

use super::body::{Body, Skipped};
use super::cells::{Cells, Plan};
use super::plans::ColumnResult;
use super::summary::Audit;
use crate::parse::Evidence;
use crate::read::archive::Reopenable;
use crate::read::options::{Escape, SummaryRows};
use crate::read::text::{TextBatch, TextReader};
use crate::read::{ReadJob, memory};
use crate::{ColumnBuilder, Storage};

/// An audit runs on one thread, so it gains nothing from larger batches.
const MAX_AUDIT_BATCH_BYTES: usize = 1 << 20;
/// In a sorted file, a level such as `Average` may first occur far down. This much text from there
/// is audited first, which often shows that it is a level and avoids an audit of the whole file.
const TRIAL_BYTES: usize = 1 << 16;
const MIN_ROWS_OF_LATE_LEVEL: usize = 50;
/// Limits those partial audits, since the batch is parsed again after each.
const MAX_TRIALS_PER_BATCH: usize = 3;

pub(super) struct Parser {
    pub body: Body,
    pub names: Vec<String>,
    /// The source of the bytes, or `None` for a pipe that can be read only once.
    pub source: Option<Reopenable>,
    /// `None` until a `\"` in the text decides it.
    pub escape: Option<Escape>,
    pub skipped: Skipped,
    /// The empty rows since the last row of data. They become rows only if more data follows.
    pub pending_empty_rows: usize,
    /// Describes the first summary row, for the note.
    pub summary_example: String,
}

impl Parser {
    /// Opens the text again at its first row of data. Returns `None` for a pipe.
    pub fn reopen(&self, job: &ReadJob<'_>, context: &Context<'_>) -> Result<Option<TextReader>> {
        let Some(source) = &self.source else { return Ok(None) };
        let encoding = job.options.encoding.as_deref().filter(|_| !self.body.is_sheet);
        let mut text = TextReader::new(source.open()?.stream(), encoding);
        text.escape = self.escape;
        text.skip(self.body.header.body_offset, context)?;
        Ok(Some(text))
    }

    /// Audits the rows from `start` on, and returns whether any label proved to be a level.
    fn detect_levels(
        &mut self,
        lines: &TextBatch<'_>,
        start: usize,
        context: &Context<'_>,
    ) -> Result<bool> {
        let Some(detector) = &mut self.body.summary_detector else { return Ok(false) };
        let span = start..lines.text.floor_char_boundary(start + TRIAL_BYTES);
        let mut audit = Audit::new(detector);
        audit.read(lines, span, self.body.header.delimiter, context)?;
        let levels = audit.levels(MIN_ROWS_OF_LATE_LEVEL, context)?;
        let has_found = !levels.is_empty();
        levels.into_iter().for_each(|(level, column)| detector.add_level(level, Some(column)));
        Ok(has_found)
    }

    /// Finds the summary rows of the whole file, or in a pipe those of `batch`.
    fn audit(
        &mut self,
        batch: &TextBatch<'_>,
        job: &ReadJob<'_>,
        context: &Context<'_>,
    ) -> Result<()> {
        let Some(detector) = &self.body.summary_detector else { return Ok(()) };
        let delimiter = self.body.header.delimiter;
        let mut audit = Audit::new(detector);
        let mut read = |lines: &TextBatch<'_>| {
            audit
                .read(lines, 0..self.body.footer(lines)?.end, delimiter, context)
                .map(|()| lines.is_last)
        };
        match self.reopen(job, context)? {
            Some(mut text) => {
                let batch_bytes = job.batch_bytes().min(MAX_AUDIT_BATCH_BYTES);
                while !read(&text.next(batch_bytes, Some(delimiter), context)?)? {}
            }
            None => drop(read(batch)?),
        }
        let summaries =
            audit.finish(job.options.summary_rows == Some(SummaryRows::Drop), context)?;
        if self.summary_example.is_empty() {
            self.summary_example.clone_from(&summaries.example);
        }
        self.body.summaries = Some(summaries);
        Ok(())
    }

    /// Parses one batch, and returns its columns and its number of rows.
    pub fn columns(
        &mut self,
        lines: &TextBatch<'_>,
        plans: &[Plan],
        job: &ReadJob<'_>,
        context: &Context<'_>,
    ) -> Result<(Vec<ColumnResult>, usize)> {
        let mut trials = 0;
        let parsed = loop {
            let candidate = match self.body.parse(lines, plans, self.pending_empty_rows, context)? {
                Continue(parsed) => break parsed,
                Break(candidate) => candidate,
            };
            trials += 1;
            if trials > MAX_TRIALS_PER_BATCH || !self.detect_levels(lines, candidate, context)? {
                self.audit(lines, job, context)?;
            }
        };
        self.skipped.add(parsed.skipped);
        self.pending_empty_rows = parsed.pending_empty_rows;
        let rows = parsed.rows;
        let tasks = parsed.columns.into_iter().zip(plans).zip(&self.names);
        let columns = context.map(tasks, |((pieces, &plan), name), _| {
            let mut cells = Cells::new(plan, rows);
            pieces.into_iter().for_each(|piece| cells.append(piece));
            cells.finish(name, rows)
        })?;
        Ok((columns, rows))
    }

    /// Parses all remaining batches, and concatenates their columns.
    pub fn whole_columns(
        &mut self,
        text: &mut TextReader,
        plans: &[Plan],
        job: &ReadJob<'_>,
        storage: &Storage,
        context: &Context<'_>,
    ) -> Result<Vec<ColumnResult>> {
        let names = &self.names;
        let start =
            |name| Ok((ColumnBuilder::new(name, storage, names.len()), Evidence::default()));
        let mut built: Vec<Result<_, String>> = names.iter().map(start).collect();
        let mut plans = plans.to_vec();
        let mut is_last = false;
        let mut held_rows = 0;
        while !is_last {
            let batch_bytes = memory::batch_bytes(job.batch_bytes(), held_rows)?;
            let lines = text.next(batch_bytes, Some(self.body.header.delimiter), context)?;
            is_last = lines.is_last;
            let (chunks, rows) = self.columns(&lines, &plans, job, context)?;
            held_rows += rows;
            let tasks = built.iter_mut().zip(chunks).zip(&mut plans);
            let pushed = context.map(tasks, |((built, chunk), plan), _| {
                match (built.as_mut(), chunk) {
                    (Ok((builder, total_evidence)), Ok((chunk, evidence))) => {
                        total_evidence.merge(evidence);
                        return builder.push(chunk);
                    }
                    (_, Err(cell)) => (*built, *plan) = (Err(cell), Plan::Skip),
                    (Err(_), Ok(_)) => {}
                }
                Ok(())
            })?;
            pushed.into_iter().collect::<Result<()>>()?;
        }
        let finish = |built: Result<(ColumnBuilder, Evidence), String>| match built {
            Ok((builder, evidence)) => builder.finish().map(|column| Ok((column, evidence))),
            Err(cell) => Ok(Err(cell)),
        };
        built.into_iter().map(finish).collect()
    }
}
