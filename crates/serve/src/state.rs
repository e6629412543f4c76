//! What all requests share.

use std::sync::{Arc, PoisonError, RwLock};

use tabmill::ReadOptions;

use crate::access::Access;
use crate::body::BodyReceiver;
use crate::limits::Limits;
use crate::metrics::Metrics;
use crate::model::ServedModel;
use crate::workers::Workers;

pub struct State {
    model: RwLock<Arc<ServedModel>>,
    pub name: String,
    pub access: Access,
    pub limits: Limits,
    pub read: ReadOptions,
    pub bodies: BodyReceiver,
    pub workers: Workers,
    pub metrics: Metrics,
}

impl State {
    pub fn new(
        model: ServedModel,
        name: String,
        access: Access,
        limits: Limits,
        read: ReadOptions,
        threads: usize,
    ) -> Self {
        let metrics = Metrics::default();
        metrics.set_model(&model.model);
        Self {
            model: RwLock::new(model.into()),
            name,
            access,
            limits,
            read,
            bodies: BodyReceiver::new(limits, threads),
            workers: Workers::new(threads, limits.timeout),
            metrics,
        }
    }

    /// The current model. A request keeps it to the end, even if it is replaced meanwhile.
    pub fn model(&self) -> Arc<ServedModel> {
        self.model.read().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// Returns the previous model.
    pub fn replace_model(&self, model: ServedModel) -> Arc<ServedModel> {
        self.metrics.set_model(&model.model);
        let mut current = self.model.write().unwrap_or_else(PoisonError::into_inner);
        std::mem::replace(&mut current, model.into())
    }
}
