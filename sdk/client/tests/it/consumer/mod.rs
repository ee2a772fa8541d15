//! Consumers: their forms, their life in a group, and what they do when something dies.

mod adoption;
mod cast;
mod faults;
mod forms;
mod handover;
mod letters;
mod lifecycle;
mod steering;
mod version_1;
