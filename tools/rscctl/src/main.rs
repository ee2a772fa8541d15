//! rscctl.
fn main() {}
