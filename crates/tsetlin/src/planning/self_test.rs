//! The kernels beside their twins on the CPU: whether they agree, and which is quicker.

use std::sync::Arc;
use std::time::Instant;

use tabmill_base::{Context, Error, ErrorKind, Result, Silent};
use tabmill_device::{Gpu, KernelSet, Line, Seat, Timing};

use super::costs::{UPDATE, VOTE};
use crate::automata::Automata;
use crate::design::{Design, Tuning};
use crate::model::Machine;
use crate::specimen::{PLAIN, SEQUENTIAL, Specimen};
use crate::training::Run;

pub static KERNELS: KernelSet = KernelSet { name: "tsetlin", self_test, measure };

fn trained(specimen: &Specimen, seat: &Seat, context: &Context<'_>) -> Result<Automata> {
    let mut run =
        Run::new(specimen.course(), specimen.members(), Automata::new(&specimen.design, 0)?);
    run.advance(seat, context)?;
    run.finish(seat, context)
}

fn self_test(gpu: &Arc<Gpu>) -> Result<()> {
    let context = &Context::new(Some(1), &Silent)?;
    let seats = [Seat::default(), Seat::on(gpu)];
    let wrong =
        |step: &str| Err(Error::new(ErrorKind::Device, format!("{step} gave a wrong result")));
    for specimen in Specimen::few(7) {
        let truth = trained(&specimen, &seats[0], context)?;
        if trained(&specimen, &seats[1], context)? != truth {
            return wrong("training a Tsetlin machine");
        }
        let machine = Machine::new(&specimen.design, &truth)?;
        let [here, there] =
            seats.each_ref().map(|seat| machine.votes(&specimen.rows, seat, context));
        if here? != there? {
            return wrong("counting a Tsetlin machine's votes");
        }
    }
    Ok(())
}

fn measure(gpu: &Arc<Gpu>, context: &Context<'_>) -> Result<Vec<Timing>> {
    const BATCHES: usize = 16;
    let point = |seat: &Seat, (per_pool, batch): (usize, usize)| {
        let design = Design { per_pool, ..PLAIN };
        let specimen = Specimen::new(design, Tuning { batch, ..SEQUENTIAL }, BATCHES * batch);
        let design = &specimen.design;
        let mut best = [f64::INFINITY; 2];
        let mut run = Run::new(specimen.course(), specimen.members(), Automata::new(design, 0)?);
        for _ in 0..3 {
            let started = Instant::now();
            run.advance(seat, context)?;
            best[0] = best[0].min(started.elapsed().as_secs_f64() / BATCHES as f64);
            let machine = Machine::new(design, run.automata(seat, context)?)?;
            let started = Instant::now();
            machine.votes(&specimen.rows, seat, context)?;
            best[1] = best[1].min(started.elapsed().as_secs_f64());
        }
        let units = [design.clauses_a_step(), design.clauses() * BATCHES];
        Ok::<_, Error>(
            [0, 1].map(|at| ((units[at] * batch * design.clause_work()) as f64, best[at])),
        )
    };
    let lines = |seat: Seat| {
        let few = point(&seat, (16, 1))?;
        let many = point(&seat, (512, 16))?;
        Ok::<_, Error>([0, 1].map(|at| Line::through([few[at], many[at]])))
    };
    let here = lines(Seat::default())?;
    let there = lines(Seat::on(gpu))?;
    let timing =
        |(at, cost): (usize, _)| Timing::new(cost, context.threads(), [here[at], there[at]]);
    Ok([&UPDATE, &VOTE].into_iter().enumerate().map(timing).collect())
}
