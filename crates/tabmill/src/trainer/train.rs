//! From the training table to all that a learner is given.

use tabmill_auto::Arrangement;
use tabmill_base::{Context, Error, Result};
use tabmill_learn::{Examples, Manner, Metric, Training, Truth, Uses};
use tabmill_table::{Encoder, Storage};
use tabmill_trees::{Meaning, widened};

use super::Trainer;
use super::account::Setting;
use super::tables::First;
use crate::answers::Known;
use crate::directions::directions;
use crate::further::Further;
use crate::needs::Needs;
use crate::{Input, Model, classes};

impl Trainer {
    pub(super) fn with_training<T>(
        &self,
        first: First<'_>,
        valid: &[Input<'_>],
        storage: &Storage,
        context: &Context<'_>,
        work: impl FnOnce(Training<'_>, &Arrangement, Setting) -> Result<T>,
    ) -> Result<T> {
        let First { schema, mut target, examples, arrangement, table_rows, read, mut notes } =
            first;
        let options = &self.options;
        let sign_when_read = target.score_sign();
        target.decision = classes::decision(options, &target)?;
        if let Some(Model { manifest, .. }) = &self.earlier {
            target.decision =
                classes::continued(target.decision, &manifest.target, &manifest.class_weights);
            let costs = &mut target.decision.costs;
            if !costs.is_empty() && costs.len() < target.classes.len() {
                let position =
                    |class| manifest.target.classes.iter().position(|known| known == class);
                *costs = target
                    .classes
                    .iter()
                    .map(|class| position(class).map_or(1.0, |at| costs[at]))
                    .collect();
            }
        }
        // The baseline was read before the positive class was known.
        let reversed = (target.score_sign() != sign_when_read
            && !examples.truth.baseline.is_absent())
        .then(|| Truth { baseline: examples.truth.baseline.negated(), ..examples.truth.clone() });
        let examples = Examples { truth: reversed.as_ref().unwrap_or(examples.truth), ..examples };
        let metric = options
            .metric
            .as_ref()
            .map_or(Ok(Metric::of(&target)[0]), |name| Metric::named(name, &target))?;
        let directions = directions(options, &schema, &target)?;
        let class_weights = classes::class_weights(options, &target, examples.truth)?;

        let encoder = Encoder::of_model(
            &schema,
            read.notation,
            self.aims.uses.iter().map(|own| own.0.clone()),
        );
        let known = Known {
            target: &target,
            uses: &Uses { group: None, noise: None, ..self.aims.uses.clone() },
        };
        let place = |number: usize| {
            if valid.len() > 1 {
                format!("validation table {}", number + 1)
            } else {
                "validation table".to_owned()
            }
        };
        let mut tables = Vec::new();
        let mut features = Vec::new();
        for (number, &input) in valid.iter().enumerate() {
            let mut needs = Needs::to_predict((&schema, &encoder), &read, &options.read);
            needs.budget = self.budget;
            tables.push(
                Further::read(input, needs, (&encoder, known), storage, context)
                    .map_err(|error: Error| error.within(place(number)))?,
            );
        }
        for (number, table) in tables.iter().enumerate() {
            let (own, more) = table.features(false).map_err(|error| error.within(place(number)))?;
            features.push(own);
            notes.extend(more.into_iter().map(|mut note| {
                note.message = format!("{}: {}", place(number), note.message);
                note
            }));
        }
        let valid: Vec<_> = features
            .iter()
            .zip(&tables)
            .map(|(features, own)| Examples { features, truth: &own.labelled.truth })
            .collect();

        let earlier = self.earlier.as_ref().map(|model| match self.family.manner {
            Manner::Boosting => widened(
                &model.stored(),
                Meaning { schema: model.schema(), target: &model.manifest.target },
                Meaning { schema: &schema, target: &target },
            ),
            Manner::Voting => tabmill_tsetlin::widened(
                model.stored(),
                model.schema(),
                &schema,
                &target,
                examples.features,
            ),
            _ => Ok(model.stored()),
        });
        let earlier = earlier.transpose()?;
        let training = Training {
            valid: &valid,
            folds: options.fold_count(),
            metric,
            class_weights: &class_weights,
            custom_loss: self.custom_loss.as_deref(),
            earlier: earlier.as_ref(),
            directions: &directions,
            clips_inputs: options.models.len() != 1,
            seed: options.seed,
            storage,
            ..Training::new(&schema, &target, examples)
        };
        let training = match &arrangement {
            Arrangement::Folds(folds) => training.with_parts(folds),
            _ => training,
        };
        work(training, &arrangement, Setting { read, table_rows, notes })
    }
}
