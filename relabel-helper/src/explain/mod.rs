//! Denials to advice, in four steps: find the records in any text ([`scan`]), parse each
//! ([`denial`]), count the repeats ([`tally`]), and look each up on the node ([`diagnosis`]).

mod denial;
mod diagnosis;
mod lookup;
mod scan;
mod tally;
mod types;

pub use self::diagnosis::{Explanation, Finding, Fix, Verdict, diagnose};
pub use self::tally::Tally;
