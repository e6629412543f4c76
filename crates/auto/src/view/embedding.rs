//! Text as the vectors of a pretrained model, which another library runs.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use serde::{Deserialize, Serialize};
use tabmill_base::text::count;
use tabmill_base::{Context, Error, Progress, Result};
use tabmill_device::Berth;
use tabmill_table::{Column, Computed, Features, Rows};

const TEXTS_AT_ONCE: usize = 128;
/// The vectors of so many texts are kept at least, since the next batch of rows may have them too.
const FEWEST_KEPT: usize = 1 << 15;
const MOST_NUMBERS: usize = 1 << 14;

static EMBEDDER: OnceLock<&'static dyn Embedder> = OnceLock::new();

/// A pretrained model, as a model file refers to it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pretrained {
    /// Its name on the hub, or its folder.
    name: String,
    /// Of its weights, so that others under the same name are refused.
    digest: String,
    /// The numbers that it gives for a text.
    width: usize,
}

/// The program that runs such models. A `request` is the device as the user asked for it.
pub trait Embedder: Sync {
    /// Loads a model, and says where it would run.
    fn find(&self, name: &str, request: &str) -> Result<(Pretrained, Berth)>;

    /// Text after text.
    fn embed(
        &self,
        model: &Pretrained,
        texts: &[&str],
        request: &str,
        threads: usize,
    ) -> Result<Vec<f32>>;
}

/// Makes embeddings available in this process.
pub fn welcome(embedder: &'static dyn Embedder) {
    EMBEDDER.get_or_init(|| embedder);
}

/// The one that was welcomed.
pub fn embedder() -> Result<&'static dyn Embedder> {
    EMBEDDER.get().copied().ok_or_else(|| {
        Error::parameter(
            "text is embedded only in the Python package. Run pip install 'tabmill[embed]', and use the \
             tabmill command that it installs",
        )
    })
}

type Vectors = HashMap<Box<str>, Arc<[f32]>>;

/// The vectors of recent texts, which all learners of a search and all members of a model share.
#[derive(Debug, Default)]
struct Shelf {
    vectors: Vectors,
    /// The most texts that one table has had.
    widest: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Embedding {
    pub features: Vec<usize>,
    model: Pretrained,
    #[serde(skip)]
    shelf: Arc<Mutex<Shelf>>,
}

impl PartialEq for Embedding {
    fn eq(&self, other: &Self) -> bool {
        (&self.features, &self.model) == (&other.features, &other.model)
    }
}

impl Embedding {
    pub fn new(features: Vec<usize>, model: Pretrained) -> Self {
        Self { features, model, shelf: Arc::default() }
    }

    pub fn is_sound(&self) -> bool {
        (1..=MOST_NUMBERS).contains(&self.model.width)
    }

    /// The feature of each of its columns.
    pub fn owners(&self) -> impl Iterator<Item = usize> {
        self.features.iter().flat_map(|&own| std::iter::repeat_n(own, self.model.width))
    }

    /// Fails unless the same weights are at hand.
    pub fn open(&self) -> Result<()> {
        embedder()?.embed(&self.model, &[], "cpu", 1).map(drop)
    }

    fn shelf(&self) -> MutexGuard<'_, Shelf> {
        self.shelf.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Forgets all texts but those at `rows`.
    pub fn keep_only(&self, source: &Features<'_>, rows: &Rows<'_>) {
        let mut shelf = self.shelf();
        let texts = self.texts(source, rows);
        let vectors = texts.into_iter().filter_map(|own| shelf.vectors.remove_entry(own)).collect();
        *shelf = Shelf { vectors, widest: 0 };
    }

    fn texts<'a>(&self, source: &'a Features<'_>, rows: &Rows<'_>) -> HashSet<&'a str> {
        let of_feature = |&own: &usize| {
            source.values(own, rows).into_iter().filter_map(move |number| source.text(own, number))
        };
        self.features.iter().flat_map(of_feature).collect()
    }

    /// Those of all texts at `rows`. The shelf is not locked while the model runs.
    pub fn vectors(
        &self,
        source: &Features<'_>,
        rows: &Rows<'_>,
        request: &str,
        context: &Context<'_>,
    ) -> Result<Vectors> {
        let texts = self.texts(source, rows);
        let known = |shelf: &Shelf| {
            texts
                .iter()
                .filter_map(|&own| Some((own.into(), shelf.vectors.get(own)?.clone())))
                .collect()
        };
        let mut found: Vectors = known(&self.shelf());
        let mut new: Vec<&str> =
            texts.iter().copied().filter(|&own| !found.contains_key(own)).collect();
        // A batch is padded to its longest text.
        new.sort_unstable_by_key(|&own| (own.len(), own));
        if new.len() > TEXTS_AT_ONCE {
            context.report(Progress::Stage(&format!("embedding {}", count(new.len(), "text"))));
        }
        for texts in new.chunks(TEXTS_AT_ONCE) {
            context.check()?;
            let numbers = embedder()?.embed(&self.model, texts, request, context.threads())?;
            found.extend(
                texts
                    .iter()
                    .zip(numbers.chunks(self.model.width))
                    .map(|(&text, own)| (text.into(), own.into())),
            );
        }
        let mut shelf = self.shelf();
        shelf.widest = shelf.widest.max(texts.len());
        if shelf.vectors.len() + new.len() > FEWEST_KEPT.max(3 * shelf.widest) {
            shelf.vectors.clone_from(&found);
        }
        shelf.vectors.extend(new.into_iter().map(|own| (own.into(), found[own].clone())));
        Ok(found)
    }

    /// They have gaps but at `rows`.
    pub fn columns<'a>(
        &self,
        source: &'a Features<'a>,
        rows: &Rows<'_>,
        context: &Context<'_>,
    ) -> Result<Vec<Column<'a>>> {
        let vectors = self.vectors(source, rows, "cpu", context)?;
        let mut columns = Vec::new();
        for &feature in &self.features {
            let mut of_row = vec![None; source.rows().span().end];
            for (row, number) in rows.iter().zip(source.values(feature, rows)) {
                of_row[row] = source.text(feature, number).map(|own| vectors[own].clone());
            }
            let of_row: Arc<[Option<Arc<[f32]>>]> = of_row.into();
            columns.extend((0..self.model.width).map(|place| {
                let of_row = of_row.clone();
                let length = of_row.len();
                let read = move |rows: &Rows<'_>, out: &mut [f64]| {
                    for (number, row) in out.iter_mut().zip(rows.iter()) {
                        *number = of_row[row].as_ref().map_or(f64::NAN, |own| own[place].into());
                    }
                };
                Column::of_numbers("", Box::new(Computed(length, read)))
            }));
        }
        Ok(columns)
    }
}
