//! Writes the layers and the outputs as one `SELECT`.

use std::fmt::Write;

use crate::dialect::Dialect;
use crate::expressions::Expr;
use crate::layers::{Layer, Layout};

/// The alias of the table. SQLite would read an unqualified name of a missing column as a string.
pub const SOURCE: &str = "source";
/// From this size, PostgreSQL's JIT compiler takes longer than it can save.
const MIN_BYTES_WITHOUT_JIT: usize = 20_000;
/// Enough to bring the planner's estimate for a billion rows down to one.
const ESTIMATE_CUTS: usize = 9;

pub struct Statement<'s> {
    pub dialect: Dialect,
    /// The quoted name of the table.
    pub table: &'s str,
    pub layout: &'s Layout<'s>,
    pub layers: &'s [Layer],
    /// Each result with its quoted name.
    pub outputs: &'s [(Expr, String)],
}

impl Statement<'_> {
    pub fn write(&self, out: &mut String) {
        if self.dialect == Dialect::Postgres { self.write_joins(out) } else { self.write_ctes(out) }
    }

    /// Each layer is a common table expression over the one before.
    fn write_ctes(&self, out: &mut String) {
        // A layer must not hide the table.
        let mut prefix = "step_".to_owned();
        while self.table.to_lowercase().contains(&prefix) {
            prefix.push('_');
        }
        for (index, layer) in self.layers.iter().enumerate() {
            let _ =
                writeln!(out, "{}{prefix}{index} AS (", if index == 0 { "WITH " } else { "), " });
            self.write_select(&layer.passed, &layer.computed, out);
            let _ = match (index, self.dialect) {
                (0, _) => writeln!(out, "  FROM {} AS {SOURCE}", self.table),
                // Without an offset, SQLite would copy each column's definition to all its uses.
                (_, Dialect::Sqlite) => {
                    writeln!(out, "  FROM {prefix}{} LIMIT -1 OFFSET 0", index - 1)
                }
                _ => writeln!(out, "  FROM {prefix}{}", index - 1),
            };
        }
        out.push_str(")\n");
        self.write_outputs(out);
        let _ = writeln!(out, "FROM {prefix}{}", self.layers.len() - 1);
    }

    /// Each layer is a lateral subquery. PostgreSQL's planner copies a nested query once for each
    /// query around it, which large models cannot afford.
    fn write_joins(&self, out: &mut String) {
        // The planner would cache a layer's results by its inputs, which costs more than computing
        // them. It cannot if one input is JSON, which has no hash.
        let mut joins = "CROSS JOIN (SELECT NULL::json AS no_cache OFFSET 0) AS once\n".to_owned();
        for (index, layer) in self.layers.iter().enumerate().skip(1) {
            joins.push_str("CROSS JOIN LATERAL (\n");
            self.write_select(&[], &layer.computed, &mut joins);
            // Without an offset, it would copy each column's definition to all its uses.
            let _ = writeln!(joins, "  WHERE no_cache IS NULL OFFSET 0\n) AS step_{index}");
        }
        let start = out.len();
        self.write_outputs(out);
        let is_large = out.len() - start + joins.len() >= MIN_BYTES_WITHOUT_JIT;
        let cuts = if is_large { ESTIMATE_CUTS } else { 0 };
        if is_large {
            out.push_str(
                "-- These limits keep all rows. They lower the estimated cost, so that JIT compilation does not start.\n",
            );
        }
        let _ = writeln!(out, "FROM {}(", "(SELECT * FROM ".repeat(cuts));
        self.write_select(&[], &self.layers[0].computed, out);
        let _ = writeln!(out, "  FROM {} AS {SOURCE}", self.table);
        // The planner takes a limit that it cannot evaluate to keep a tenth of the rows.
        let limits = "\n  LIMIT (SELECT NULL::bigint)) AS step_0".repeat(cuts);
        let _ = writeln!(out, ") AS step_0{limits}");
        out.push_str(&joins);
        if is_large {
            // With an estimate of one row, a join with the result would be a nested loop.
            out.push_str("-- This is one row. It raises the estimate again.\n");
            out.push_str("CROSS JOIN generate_series(1, (SELECT 1))\nOFFSET 0\n");
        }
    }

    fn write_select(&self, passed: &[Expr], computed: &[Expr], out: &mut String) {
        out.push_str("  SELECT ");
        for &column in passed {
            self.layout.write_operand(column, out);
            out.push_str(", ");
        }
        out.pop();
        for &column in computed {
            out.push_str("\n    ");
            self.layout.write_definition(column, out);
            out.push_str(" AS ");
            self.layout.write_operand(column, out);
            out.push(',');
        }
        // A constant model reads no column.
        out.push_str(if out.ends_with(',') { "" } else { " 1," });
        out.pop();
        out.push('\n');
    }

    fn write_outputs(&self, out: &mut String) {
        for (index, (expr, name)) in self.outputs.iter().enumerate() {
            out.push_str(if index == 0 { "SELECT\n  " } else { ",\n  " });
            self.layout.write_operand(*expr, out);
            let _ = write!(out, " AS {name}");
        }
        out.push('\n');
    }
}
