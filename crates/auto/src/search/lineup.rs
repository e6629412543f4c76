//! The ideas of the portfolio that a search is to try, in order.

use tabmill_learn::{Form, Manner, Task};

use super::portfolio::{self, Idea};
use super::work::Size;
use super::{Brief, Entrant};

pub struct Entry<'a> {
    pub entrant: &'a Entrant,
    pub idea: Idea,
    /// Whether it is tried however much work it is.
    pub is_owed: bool,
}

/// Those of the effort, and the first of each family that the user named or that stands alone.
pub fn lineup<'a>(brief: Brief<'a>, task: Task, size: &Size) -> Vec<Entry<'a>> {
    let Brief { entrants, effort, .. } = brief;
    let mut all = Vec::<Entry<'a>>::new();
    if brief.is_plain {
        let plain = |entrant: &'a Entrant| Entry {
            entrant,
            idea: Idea::usual(entrant.family),
            is_owed: true,
        };
        return entrants.iter().map(plain).collect();
    }
    let guests = entrants.iter().filter(|own| own.family.manner.is_guest());
    for idea in portfolio::ideas(size).into_iter().chain(guests.map(|own| Idea::usual(own.family)))
    {
        let Some(entrant) = entrants.iter().find(|own| own.family.name == idea.family) else {
            continue;
        };
        let is_first = all.iter().all(|own| own.idea.family != idea.family);
        let is_owed = is_first && entrant.is_named;
        let is_wanted = match brief.is_transparent {
            true => is_first,
            false => idea.effort <= effort || is_owed || all.is_empty(),
        };
        let suits =
            entrant.family.manner != Manner::Transparent(Form::Points) || task == Task::Binary;
        if is_wanted && (suits || entrant.is_named) {
            all.push(Entry { entrant, idea, is_owed });
        }
    }
    all.sort_by_key(|own| !brief.may_serve(own.entrant.family));
    all.iter_mut().take(1).for_each(|own| own.is_owed = true);
    all
}
