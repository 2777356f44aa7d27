//! Tests of the whole engine. `properties` runs `simulation` against `reference`; the rest are single stories.

mod claims;
mod consulting;
mod cost;
mod extended_resources;
mod generate;
mod objects;
mod preemption;
mod production;
mod properties;
mod queueing;
mod reference;
mod releases;
mod simulation;
mod storage;
mod story;
mod writes;
