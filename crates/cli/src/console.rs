//! Results to standard output; progress, notes and errors to standard error.

use std::io::{self, BufWriter, Write};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use tabmill::{Error, ErrorKind, Note, Observer, Progress, Result};

use crate::interrupt;

pub struct Console {
    pub json: bool,
    quiet: bool,
    /// Whether plans and learners are told of.
    has_plans: bool,
    /// Hidden unless standard error is a terminal.
    bar: ProgressBar,
}

impl Console {
    pub fn new(json: bool, quiet: bool) -> Self {
        Self {
            json,
            quiet,
            has_plans: true,
            bar: if quiet { ProgressBar::hidden() } else { ProgressBar::no_length() },
        }
    }

    /// The same for work whose learners are only a means.
    pub fn without_plans(&self) -> Self {
        Self { has_plans: false, bar: self.bar.clone(), ..*self }
    }

    /// Shows the notes, and then the result in the form that was asked for.
    pub fn finish(&self, notes: &[Note], json: &serde_json::Value, text: &str) -> Result<()> {
        self.notes(notes);
        self.print(|out| if self.json { writeln!(out, "{json:#}") } else { write!(out, "{text}") })
    }

    pub fn notes(&self, notes: &[Note]) {
        self.bar.finish_and_clear();
        notes.iter().for_each(|note| self.say(&format!("note: {}", note.message)));
    }

    /// Writes to standard output. A reader that has seen enough, as `head` does, is no error.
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

    fn say(&self, line: &str) {
        if !self.quiet {
            let _ = self.bar.suspend(|| writeln!(io::stderr(), "{line}"));
        }
    }

    fn begin(&self, stage: &str, template: &str) {
        let style =
            ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
        self.bar.set_style(style);
        self.bar.set_message(stage.to_owned());
        self.bar.enable_steady_tick(Duration::from_millis(100));
    }
}

impl Observer for Console {
    fn progress(&self, step: Progress<'_>) {
        match step {
            Progress::Planned(_) | Progress::Tried(_) if !self.has_plans => {}
            Progress::Planned(placement) => self.say(&format!("plan: {placement}")),
            Progress::Tried(result) => {
                interrupt::allow_settling();
                self.say(&format!("tried {result}"));
            }
            _ if self.bar.is_hidden() => {}
            Progress::Stage(stage) => self.begin(stage, "{spinner} {msg} {elapsed}"),
            Progress::Round { stage, done, limit, .. } => {
                self.bar.set_length(limit);
                self.bar.set_position(done);
                if done == 1 {
                    self.begin(stage, "{msg} {wide_bar} round {pos} of at most {len}, {elapsed}");
                }
            }
            _ => {}
        }
    }

    fn interrupted(&self) -> bool {
        interrupt::is_requested()
    }

    fn settles(&self) -> bool {
        let settles = interrupt::settle();
        if settles {
            self.say("keeping the best model so far; Ctrl-C again gives it up");
        }
        settles
    }
}
