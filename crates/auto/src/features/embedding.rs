//! Text embeddings from a pretrained model, which another library runs.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use serde::{Deserialize, Serialize};
use tabmill_base::text::count;
use tabmill_base::{Context, Error, Progress, Result};
use tabmill_device::ExternalPlacement;
use tabmill_table::{Column, Computed, Features, Rows};

const BATCH_SIZE: usize = 128;
/// The cache holds at least this many texts, since the next batch of rows may repeat them.
const MIN_CACHE_SIZE: usize = 1 << 15;
const MAX_DIMENSIONS: usize = 1 << 14;

static EMBEDDER: OnceLock<&'static dyn Embedder> = OnceLock::new();

/// A pretrained model, as a model file refers to it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pretrained {
    /// The model's name on the Hugging Face hub, or its folder.
    name: String,
    /// A hash of its weights, so that different weights under the same name are refused.
    digest: String,
    /// The number of dimensions of an embedding.
    width: usize,
}

/// Runs pretrained models. A `request` is the device string that the user gave.
pub trait Embedder: Sync {
    /// Loads a model, and returns it with the device that it would run on.
    fn find(&self, name: &str, request: &str) -> Result<(Pretrained, ExternalPlacement)>;

    /// Returns the embeddings of `texts`, one after another.
    fn embed(
        &self,
        model: &Pretrained,
        texts: &[&str],
        request: &str,
        threads: usize,
    ) -> Result<Vec<f32>>;
}

/// Registers the embedder of this process. Only the first call has an effect.
pub fn register_embedder(embedder: &'static dyn Embedder) {
    EMBEDDER.get_or_init(|| embedder);
}

/// The registered embedder, or an error that says how to install one.
pub fn embedder() -> Result<&'static dyn Embedder> {
    EMBEDDER.get().copied().ok_or_else(|| {
        Error::parameter(
            "text is embedded only in the Python package. Run pip install 'tabmill[embed]', and use the \
             tabmill command that it installs",
        )
    })
}

type Vectors = HashMap<Box<str>, Arc<[f32]>>;

/// The embeddings of recent texts. All learners of a search, and all members of a model, share it.
#[derive(Debug, Default)]
struct Cache {
    vectors: Vectors,
    /// The largest number of distinct texts that one table has had.
    max_texts: usize,
}

/// Generates one column for each embedding dimension of each text feature.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Embedding {
    pub features: Vec<usize>,
    model: Pretrained,
    #[serde(skip)]
    cache: Arc<Mutex<Cache>>,
}

impl PartialEq for Embedding {
    fn eq(&self, other: &Self) -> bool {
        (&self.features, &self.model) == (&other.features, &other.model)
    }
}

impl Embedding {
    pub fn new(features: Vec<usize>, model: Pretrained) -> Self {
        Self { features, model, cache: Arc::default() }
    }

    pub fn is_valid(&self) -> bool {
        (1..=MAX_DIMENSIONS).contains(&self.model.width)
    }

    /// The source feature of each generated column.
    pub fn source_features(&self) -> impl Iterator<Item = usize> {
        self.features.iter().flat_map(|&feature| std::iter::repeat_n(feature, self.model.width))
    }

    /// Loads the pretrained model, and fails unless it has the weights that training used.
    pub fn open(&self) -> Result<()> {
        embedder()?.embed(&self.model, &[], "cpu", 1).map(drop)
    }

    fn cache(&self) -> MutexGuard<'_, Cache> {
        self.cache.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Evicts all texts from the cache except those in `rows`.
    pub fn keep_only(&self, source: &Features<'_>, rows: &Rows<'_>) {
        let mut cache = self.cache();
        let texts = self.texts(source, rows);
        let vectors =
            texts.into_iter().filter_map(|text| cache.vectors.remove_entry(text)).collect();
        *cache = Cache { vectors, max_texts: 0 };
    }

    fn texts<'a>(&self, source: &'a Features<'_>, rows: &Rows<'_>) -> HashSet<&'a str> {
        let texts_in = |&feature: &usize| {
            source
                .values(feature, rows)
                .into_iter()
                .filter_map(move |code| source.text(feature, code))
        };
        self.features.iter().flat_map(texts_in).collect()
    }

    /// The embeddings of all texts in `rows`. The cache is not locked while the model runs.
    pub fn vectors(
        &self,
        source: &Features<'_>,
        rows: &Rows<'_>,
        request: &str,
        context: &Context<'_>,
    ) -> Result<Vectors> {
        let texts = self.texts(source, rows);
        let cached = |cache: &Cache| {
            texts
                .iter()
                .filter_map(|&text| Some((text.into(), cache.vectors.get(text)?.clone())))
                .collect()
        };
        let mut vectors: Vectors = cached(&self.cache());
        let mut uncached: Vec<&str> =
            texts.iter().copied().filter(|&text| !vectors.contains_key(text)).collect();
        // A batch is padded to its longest text, so texts of similar length go together.
        uncached.sort_unstable_by_key(|&text| (text.len(), text));
        if uncached.len() > BATCH_SIZE {
            context
                .report(Progress::Stage(&format!("embedding {}", count(uncached.len(), "text"))));
        }
        for texts in uncached.chunks(BATCH_SIZE) {
            context.check()?;
            let numbers = embedder()?.embed(&self.model, texts, request, context.threads())?;
            vectors.extend(
                texts
                    .iter()
                    .zip(numbers.chunks(self.model.width))
                    .map(|(&text, vector)| (text.into(), vector.into())),
            );
        }
        let mut cache = self.cache();
        cache.max_texts = cache.max_texts.max(texts.len());
        if cache.vectors.len() + uncached.len() > MIN_CACHE_SIZE.max(3 * cache.max_texts) {
            cache.vectors.clone_from(&vectors);
        }
        cache.vectors.extend(uncached.into_iter().map(|text| (text.into(), vectors[text].clone())));
        Ok(vectors)
    }

    /// The generated columns. They are NaN outside `rows`.
    pub fn columns<'a>(
        &self,
        source: &'a Features<'a>,
        rows: &Rows<'_>,
        context: &Context<'_>,
    ) -> Result<Vec<Column<'a>>> {
        let vectors = self.vectors(source, rows, "cpu", context)?;
        let mut columns = Vec::new();
        for &feature in &self.features {
            let mut row_vectors = vec![None; source.rows().span().end];
            for (row, code) in rows.iter().zip(source.values(feature, rows)) {
                row_vectors[row] = source.text(feature, code).map(|text| vectors[text].clone());
            }
            let row_vectors: Arc<[Option<Arc<[f32]>>]> = row_vectors.into();
            columns.extend((0..self.model.width).map(|dimension| {
                let row_vectors = row_vectors.clone();
                let length = row_vectors.len();
                let read = move |rows: &Rows<'_>, out: &mut [f64]| {
                    for (value, row) in out.iter_mut().zip(rows.iter()) {
                        *value = row_vectors[row]
                            .as_ref()
                            .map_or(f64::NAN, |vector| vector[dimension].into());
                    }
                };
                Column::from_numbers("", Box::new(Computed { rows: length, compute: read }))
            }));
        }
        Ok(columns)
    }
}
