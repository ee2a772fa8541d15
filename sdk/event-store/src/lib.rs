//! An event store on Redis whose feed can be resharded.
