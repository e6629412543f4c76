//! A model as one page of HTML that has no script and loads nothing.

mod chart;
mod effects;
mod held_out;
mod html;
mod terms;

use tabmill_base::text::{count, duration, grouped, number};
use tabmill_base::{ErrorKind, Observer, Result, catch_panic};

use self::html::{bars, cards, figure, list, paragraph, section, table, text, tiles};
use crate::{Entry, Input, Model, PredictOptions, Scores};

const IMPORTANT_COLUMNS: usize = 12;

impl Model {
    /// Its score and how that was obtained, leaderboard, curves, importance, effects, notes and
    /// plan. The effects are over the rows of a `table` if one is given, which is also scored if it
    /// has the target.
    ///
    /// # Errors
    /// If the table could not be predicted, or `observer` interrupts.
    pub fn report(
        &self,
        table: Option<Input<'_>>,
        options: &PredictOptions,
        observer: &dyn Observer,
    ) -> Result<String> {
        catch_panic(|| {
            let effects = effects::section(self, table, options, observer)?;
            let sections = [
                self.headline(),
                section("Notes", &self.note_list()),
                section("Leaderboard", &html::table("", self.leaderboard_lines())),
                section("On held-out rows", &cards(&held_out::figures(self))),
                section(
                    "On the given table",
                    &table
                        .map(|own| self.scores_on(own, options, observer))
                        .transpose()?
                        .unwrap_or_default(),
                ),
                section("The whole model", &terms::section(self)),
                section("Reasons", &terms::reasons(self, table, options, observer)?),
                section("Importance", &self.importance_bars()),
                section("Effects", &effects),
                section("Device plan", &self.plan_table()),
            ];
            Ok(format!(
                "<!doctype html>\n<html lang=\"en\"><head><meta charset=\"utf-8\">\
                 <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\
                 <meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'\">\
                 <title>{title}</title><style>{}</style></head>\n<body><main><h1>{title}</h1>\n{}\n\
                 <footer>Trained by {}. Fingerprint {}.</footer></main></body></html>\n",
                include_str!("style.css"),
                sections.join("\n"),
                text(&self.manifest.written_by),
                text(self.fingerprint()),
                title = text(&format!("A model of {}", self.targets().join(", "))),
            ))
        })
    }

    /// A short part of a page, for a notebook.
    #[doc(hidden)]
    pub fn summary_html(&self) -> String {
        let parts = [
            paragraph(&self.description()),
            table("", self.leaderboard_lines()),
            paragraph(&self.method()),
            self.note_list(),
        ];
        format!("<div>{}</div>", parts.concat())
    }

    /// What it predicts, and from what.
    #[doc(hidden)]
    pub fn description(&self) -> String {
        let classes = match self.classes().len() {
            0 => String::new(),
            classes => format!(" ({})", count(classes, "class")),
        };
        let rows = count(self.rows() as usize, "row");
        let features = count(self.schema().features().count(), "column");
        format!(
            "{} model of {}{classes}, from {rows} and {features}",
            self.task(),
            self.targets().join(", ")
        )
    }

    /// How its score was obtained, and how it chooses a class if that is not the most probable.
    #[doc(hidden)]
    pub fn method(&self) -> String {
        let target = &self.manifest.target;
        let rows = self.leaderboard().first().and_then(|own| own.scored_on.as_ref());
        let decision = match target.decision.threshold {
            Some(own) => format!(
                " It gives {} from a probability of {}.",
                target.class_names[target.positive()],
                number(Some(own))
            ),
            None if target.decision.costs.is_empty() => String::new(),
            None => " It gives the class of the least expected cost.".to_owned(),
        };
        rows.map_or("No rows were held out, so there is no score.".to_owned(), |own| {
            format!("Scored on {own}.")
        }) + &decision
    }

    /// A head, and a line for each entry.
    #[doc(hidden)]
    pub fn leaderboard_lines(&self) -> Vec<Vec<String>> {
        let entries = self.leaderboard();
        let is_search = self.leaderboard().len() > 1;
        let metrics = entries.iter().take(1).flat_map(|own| own.scores.iter().map(|own| own.0));
        let head = ["model"]
            .into_iter()
            .chain(metrics)
            .chain(is_search.then_some("weight"))
            .chain(["rounds", "fit time"]);
        let line = |entry: &Entry| {
            let rounds = ["n_estimators", "epochs"]
                .into_iter()
                .find_map(|own| entry.params.get(own)?.as_f64());
            let scores = entry.scores.iter().map(|own| number(own.1));
            let weight = is_search.then(|| format!("{:.0}%", 100.0 * entry.weight));
            [entry.name.clone()]
                .into_iter()
                .chain(scores)
                .chain(weight)
                .chain([number(rounds), format!("{:.2} s", entry.fit_time)])
                .collect()
        };
        [head.map(String::from).collect()].into_iter().chain(entries.iter().map(line)).collect()
    }

    fn headline(&self) -> String {
        let best = self.leaderboard().first();
        let scores = best.into_iter().flat_map(|own| named(&own.scores));
        let time = best.map(|own| ("trained in".to_owned(), duration(own.fit_time)));
        let signal = self.signal().map(|own| format!(" Held out, {own}.")).unwrap_or_default();
        paragraph(&format!("A {}.", self.description()))
            + &tiles(scores.chain(time))
            + &paragraph(&(self.method() + &signal))
    }

    fn note_list(&self) -> String {
        list("notes", self.notes().iter().map(|own| &*own.message))
    }

    fn scores_on(
        &self,
        input: Input<'_>,
        options: &PredictOptions,
        observer: &dyn Observer,
    ) -> Result<String> {
        if matches!(input, Input::StandardInput) {
            return Ok(paragraph("It was not scored, since standard input can be read only once."));
        }
        match self.evaluate_with(input, &[], options, observer) {
            Ok(own) => {
                Ok(tiles(named(&own.scores).chain([("rows".to_owned(), grouped(own.rows))]))
                    + &paragraph(
                        "If the model was trained on these rows, this says little of new ones.",
                    )
                    + &list("notes", own.notes.iter().map(|own| &*own.message)))
            }
            Err(error) if error.kind() == ErrorKind::Data => Ok(paragraph(
                "It was not scored, since it lacks the target, or has values there that the model does not know.",
            )),
            Err(error) => Err(error),
        }
    }

    fn importance_bars(&self) -> String {
        let mut shares = self.importance();
        shares.retain(|own| own.1 > 0.0);
        let shown = &shares[..shares.len().min(IMPORTANT_COLUMNS)];
        let subtitle =
            format!("{} of the {} that it uses", shown.len(), count(shares.len(), "column"));
        if shown.is_empty() {
            String::new()
        } else {
            figure("Share of what the model has learned", &subtitle, &bars(shown))
        }
    }

    fn plan_table(&self) -> String {
        let head =
            ["family", "device", "threads", "instructions", "why"].map(String::from).to_vec();
        let lines = self.plan().iter().map(|own| {
            let device = own
                .hardware
                .iter()
                .fold(own.device.clone(), |name, make| format!("{name}, {make}"));
            vec![
                own.name.clone(),
                device,
                own.threads.to_string(),
                own.simd.clone(),
                own.reason.clone(),
            ]
        });
        table("words", [head].into_iter().chain(lines))
    }
}

fn named(scores: &Scores) -> impl Iterator<Item = (String, String)> {
    scores.iter().map(|(name, score)| (name.to_owned(), number(score)))
}
