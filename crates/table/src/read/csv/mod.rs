//! Delimited text.

mod body;
mod cells;
mod header;
mod plans;
mod rows;
mod totals;

use tabmill_base::text::count;
use tabmill_base::{Context, Note, Result};

use self::body::Body;
use self::cells::{Cells, Plan};
use self::header::{Header, SAMPLE_ROWS};
use self::plans::Outcome;
pub(super) use self::rows::row_end;
use super::bytes::{Raw, Stored};
use super::text::{Lines, Text};
use super::{Batch, Dialect, Job, Reader, Want, Wanted};
use crate::spelling::{self, Evidence, Reading};
use crate::{Column, ColumnBuilder, Data, Label, Rows, Storage, Table};

const ROWS_TO_GUESS_FROM: usize = 1000;

pub(super) struct Csv {
    text: Text,
    has_ended: bool,
    /// The bytes, if they can be read again.
    stored: Option<Stored>,
    body: Body,
    names: Vec<String>,
    wants: Vec<Want>,
    plans: Vec<Plan>,
    is_sheet: bool,
}

impl Csv {
    /// `is_sheet` says that the text was made from a spreadsheet.
    pub fn open(
        mut text: Text,
        stored: Option<Stored>,
        is_sheet: bool,
        job: &Job<'_>,
        reading: &mut Reading,
        context: &Context<'_>,
    ) -> Result<Self> {
        let options = job.options;
        let lines = SAMPLE_ROWS.saturating_add(options.header_row.unwrap_or(0));
        let (sample, is_whole) = text.sample(lines, context)?;
        let delimiter = if is_sheet { Some(b',') } else { options.delimiter.map(|c| c as u8) };
        let header = Header::detect(sample, is_whole, delimiter, options)?;
        reading.signs.has_semicolons = header.delimiter == b';';
        reading.signs.has_commas = header.delimiter == b',';
        reading.signs.has_typed_numbers = is_sheet;

        let name = |(column, name): (usize, &String)| match name.as_str() {
            "" if column > 0 => format!("Unnamed: {column}"),
            name => name.to_owned(),
        };
        let names: Vec<String> = header.names.iter().enumerate().map(name).collect();
        let wants = (job.wants)(&names);
        // With an identifier or a target beside the features, a real row is hardly ever empty.
        let is_feature =
            |want: &Want| [Wanted::Number, Wanted::Date, Wanted::Spelling].contains(&want.wanted);
        let body = Body {
            allows_short_rows: is_sheet,
            keeps_empty_rows: names.len() == 1 || wants.iter().all(is_feature),
            footer_rows: options.footer_rows,
            missing: options.missing.clone(),
            takes_missing: wants.iter().map(|want| want.wanted != Wanted::Name).collect(),
            header,
        };

        let rows = rows::Rows::new(sample, body.header.body, body.header.delimiter).all();
        let mut rows: Vec<_> = rows.take(ROWS_TO_GUESS_FROM).map(|(_, cells)| cells).collect();
        rows.truncate(rows.len().saturating_sub(usize::from(!is_whole)));
        rows.iter_mut().for_each(|cells| body.blank_missing(cells));
        let cells_of =
            |column: usize| rows.iter().filter_map(|row| Some(&**row.get(column)?)).collect();
        let samples: Vec<Vec<&str>> = (0..names.len()).map(cells_of).collect();
        let plans = plans::guess(&wants, &samples, reading);
        text.skip(body.header.body, context)?;
        Ok(Self { text, has_ended: false, stored, body, names, wants, plans, is_sheet })
    }

    fn table(&self, columns: Vec<Column<'static>>, reading: &Reading) -> Result<Table<'static>> {
        let mut table = Table::new(columns)?;
        table.signs = Some(reading.signs);
        Ok(table)
    }
}

impl Reader for Csv {
    fn next(
        &mut self,
        job: &Job<'_>,
        reading: &mut Reading,
        context: &Context<'_>,
    ) -> Result<Option<Batch>> {
        if self.has_ended {
            return Ok(None);
        }
        let Self { text, body, names, wants, plans, .. } = self;
        let lines = text.next(job.batch_bytes(), Some(body.header.delimiter), context)?;
        self.has_ended = lines.is_last;
        let pass = |plans: &[Plan]| columns(body, names, &lines, plans, context);
        let columns = plans::follow(plans, names, wants, reading, pass)?;
        self.table(columns, reading).map(|table| Some(table.into()))
    }

    fn whole(
        &mut self,
        job: &Job<'_>,
        storage: &Storage,
        reading: &mut Reading,
        context: &Context<'_>,
    ) -> Result<Table<'static>> {
        let Self { text, has_ended, stored, body, names, wants, plans, is_sheet } = self;
        let pass = |plans: &[Plan]| {
            if let Some(stored) = stored.as_ref().filter(|_| *has_ended) {
                let encoding = job.options.encoding.as_deref().filter(|_| !*is_sheet);
                *text = Text::new(Raw::Stored(stored.clone()).unpacked()?.0.stream(), encoding);
                text.skip(body.header.body, context)?;
            }
            *has_ended = true;
            whole_columns(text, body, names, plans, job.batch_bytes(), storage, context)
        };
        let mut columns = plans::follow(plans, names, wants, reading, pass)?;
        // A column with neither a name nor values only sets others apart.
        let mut given_names = body.header.names.iter();
        columns.retain(|column| {
            given_names.next().is_some_and(|n| !n.is_empty()) || !is_blank(column)
        });
        self.table(columns, reading)
    }

    fn describe(&self, dialect: &mut Dialect) {
        let Header { delimiter, line, titles, .. } = self.body.header;
        if !self.is_sheet {
            dialect.format = "csv";
            dialect.set("encoding", self.text.encoding());
            if self.body.header.has_delimiter() {
                dialect.set("delimiter", char::from(delimiter).to_string());
            }
        }
        dialect.set("header_row", line);
        dialect.notes.extend(self.body.header.looks_like_data().then(|| {
            let message = format!(
                "took line {line} as the column names, although it has numbers. If it is data, say \
                 header_row=0 (--read, or read=)"
            );
            Note::new("numbers_as_names", message)
        }));
        dialect.notes.extend((titles > 0).then(|| {
            let message = format!(
                "took line {line} as the column names, and left out {} above it. Set header_row \
                 (--read, or read=) if that is wrong",
                count(titles, "row")
            );
            Note::new("title_rows", message).counting(titles)
        }));
    }
}

fn is_blank(column: &Column<'_>) -> bool {
    match column.data() {
        Data::Numbers(numbers) | Data::Times(numbers) => numbers.typical_value().is_none(),
        Data::Coded(coded) => {
            let is_gap = |label: &Label| label.text().is_some_and(spelling::is_missing);
            coded.first(&Rows::Span(0..column.len()), |code| !is_gap(&coded.labels[code])).is_none()
        }
    }
}

/// The columns of one batch.
fn columns(
    body: &Body,
    names: &[String],
    lines: &Lines<'_>,
    plans: &[Plan],
    context: &Context<'_>,
) -> Result<Vec<Outcome>> {
    let (pieces, rows) = body.parse(lines, plans, context)?;
    context.map(pieces.into_iter().zip(plans).zip(names), |((pieces, &plan), name), _| {
        let mut cells = Cells::new(plan, rows);
        pieces.into_iter().for_each(|piece| cells.append(piece));
        cells.finish(name, rows)
    })
}

/// The columns of all batches.
fn whole_columns(
    text: &mut Text,
    body: &Body,
    names: &[String],
    plans: &[Plan],
    batch_bytes: usize,
    storage: &Storage,
    context: &Context<'_>,
) -> Result<Vec<Outcome>> {
    let start = |name| Ok((ColumnBuilder::new(name, storage, names.len()), Evidence::default()));
    let mut built: Vec<Result<_, String>> = names.iter().map(start).collect();
    let (mut plans, mut is_last) = (plans.to_vec(), false);
    while !is_last {
        let lines = text.next(batch_bytes, Some(body.header.delimiter), context)?;
        is_last = lines.is_last;
        let chunks = columns(body, names, &lines, &plans, context)?;
        let tasks = built.iter_mut().zip(chunks).zip(&mut plans);
        let pushed = context.map(tasks, |((built, chunk), plan), _| {
            match (built.as_mut(), chunk) {
                (Ok((builder, all)), Ok((chunk, evidence))) => {
                    all.merge(evidence);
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
