//! The terminal: results go to standard output, and progress, notes and errors to standard error.

use std::io::{self, BufWriter, Write};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use tabmill::{Error, ErrorKind, Note, Observer, Progress, Result};

use crate::process::interrupt;

pub struct Console {
    pub json: bool,
    quiet: bool,
    /// Whether plans, finished trials and notes that need no action are printed.
    pub verbose: bool,
    /// Whether the first Ctrl-C after a finished trial keeps the best model so far.
    can_stop_early: bool,
    /// Hidden unless standard error is a terminal.
    bar: ProgressBar,
}

impl Console {
    pub fn new(json: bool, quiet: bool, verbose: bool) -> Self {
        Self {
            json,
            quiet,
            verbose,
            can_stop_early: true,
            bar: if quiet { ProgressBar::hidden() } else { ProgressBar::no_length() },
        }
    }

    /// A console for a command that trains only to check data, and so has no model to keep.
    pub fn for_checking(&self) -> Self {
        Self { verbose: false, can_stop_early: false, bar: self.bar.clone(), ..*self }
    }

    /// Prints the notes, and then the result as JSON or as text.
    pub fn finish(&self, notes: &[Note], json: &serde_json::Value, text: &str) -> Result<()> {
        self.notes(notes);
        self.print(|out| if self.json { writeln!(out, "{json:#}") } else { write!(out, "{text}") })
    }

    pub fn notes(&self, notes: &[Note]) {
        self.bar.finish_and_clear();
        notes.iter().for_each(|note| self.log(&format!("note: {}", note.message)));
    }

    /// Writes to standard output. A closed pipe, as when piping to `head`, is not an error.
    pub fn print(
        &self,
        write: impl FnOnce(&mut (dyn Write + Send)) -> io::Result<()>,
    ) -> Result<()> {
        let mut out = BufWriter::new(io::stdout());
        match write(&mut out).and_then(|()| out.flush()) {
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
                Err(error.downcast().unwrap_or_else(|error| {
                    Error::new(ErrorKind::System, format!("cannot write the result: {error}"))
                }))
            }
            _ => Ok(()),
        }
    }

    pub fn fail(&self, error: &Error) {
        self.bar.finish_and_clear();
        let _ = writeln!(io::stderr(), "error: {error}");
    }

    /// Prints a line on standard error, unless the command is quiet.
    pub fn log(&self, line: &str) {
        if !self.quiet {
            let _ = self.bar.suspend(|| writeln!(io::stderr(), "{line}"));
        }
    }

    fn start_stage(&self, stage: &str, template: &str) {
        let style =
            ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
        self.bar.set_style(style);
        self.bar.set_message(stage.to_owned());
        self.bar.enable_steady_tick(Duration::from_millis(100));
    }
}

impl Observer for Console {
    fn needs_rounds(&self) -> bool {
        false
    }

    fn progress(&self, step: Progress<'_>) {
        match step {
            Progress::Planned(placement) if self.verbose => self.log(&format!("plan: {placement}")),
            Progress::Tried(result) if self.can_stop_early => {
                interrupt::allow_early_stop();
                if self.verbose {
                    self.log(&format!("tried {result}"));
                }
            }
            _ if self.bar.is_hidden() => {}
            Progress::Stage(stage) => self.start_stage(stage, "{spinner} {msg} {elapsed}"),
            Progress::Round { stage, done, limit, .. } => {
                self.bar.set_length(limit);
                self.bar.set_position(done);
                if done == 1 {
                    self.start_stage(
                        stage,
                        "{msg} {wide_bar} round {pos} of at most {len}, {elapsed}",
                    );
                }
            }
            _ => {}
        }
    }

    fn interrupted(&self) -> bool {
        interrupt::is_requested()
    }

    fn settles(&self) -> bool {
        let settles = interrupt::take_as_early_stop();
        if settles {
            self.log("keeping the best model so far; Ctrl-C again discards it");
        }
        settles
    }
}
