use std::io::{self, Write};

use serde_json::{Map, json};
use tabmill::internal::file::write_atomically;
use tabmill::internal::text::count;
use tabmill::internal::{Context, Format};
use tabmill::{Model, Result, Table};

use crate::arguments::{Predict, check_output, input, is_dash};
use crate::console::Console;
use crate::interrupt;

pub fn run(Predict { scoring, output, keep, raw }: Predict, console: &Console) -> Result<()> {
    let output = output.filter(|path| !is_dash(path));
    let mut format = Format::Csv { raw };
    if let Some(path) = &output {
        check_output(path, [&scoring.model, &scoring.table])?;
        format = Format::of(path, raw)?;
    }
    let mut options = scoring.options();
    options.keep = keep;
    let predictions =
        Model::load(&scoring.model)?.predict_with(input(&scoring.table), &options, console)?;
    let notes = predictions.notes().to_vec();
    if output.is_none() && console.json {
        let table = predictions.into_table()?;
        console.notes(&notes);
        return console.print(|out| write_records(&table, out));
    }

    let table = if format == Format::Parquet {
        predictions.into_table()
    } else {
        predictions.into_text_table()
    }?;
    let context = Context::new(options.threads, console)?;
    let write = |out: &mut (dyn Write + Send)| format.write(table.columns(), out, &context);
    let Some(path) = output else {
        console.notes(&notes);
        return console.print(write);
    };
    interrupt::while_writing(|| write_atomically(&path, write))?;
    let json = json!({ "rows": table.rows(), "output": path.to_string_lossy(), "notes": notes });
    console.finish(
        &notes,
        &json,
        &format!("Wrote {} to {}\n", count(table.rows(), "row"), path.display()),
    )
}

/// A JSON array with an object for each row.
fn write_records(table: &Table<'_>, out: &mut dyn Write) -> io::Result<()> {
    write!(out, "[")?;
    for row in 0..table.rows() {
        let cells = table
            .columns()
            .iter()
            .map(|column| (column.name().to_owned(), json!(column.value(row).label())));
        write!(
            out,
            "{}\n{}",
            if row == 0 { "" } else { "," },
            json!(cells.collect::<Map<_, _>>())
        )?;
    }
    writeln!(out, "\n]")
}
