//! What any program needs: errors, text, units, and the files that users name.

#[macro_use]
pub mod error;

pub mod console;
pub mod draft;
pub mod interrupt;
pub mod keys;
pub mod outfile;
pub mod sheet;
pub mod text;
pub mod toml_form;
pub mod units;
pub mod version;
