//! Where results go: the terminal, or a file.

pub mod console;
pub mod file;
pub mod rows;
pub mod summary;
pub mod text;
