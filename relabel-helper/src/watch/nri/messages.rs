//! The few fields of ttrpc's and NRI's protobuf messages that the plugin needs. Decoding skips all
//! others, such as a pod's annotations.

use prost::{Enumeration, Message};

#[derive(Message)]
pub struct Request {
    #[prost(string, tag = "1")]
    pub service: String,
    #[prost(string, tag = "2")]
    pub method: String,
    #[prost(bytes, tag = "3")]
    pub payload: Vec<u8>,
}

#[derive(Message)]
pub struct Response {
    #[prost(message, optional, tag = "1")]
    pub status: Option<Status>,
    #[prost(bytes, tag = "2")]
    pub payload: Vec<u8>,
}

#[derive(Message)]
pub struct Status {
    #[prost(int32, tag = "1")]
    pub code: i32,
    #[prost(string, tag = "2")]
    pub message: String,
}

#[derive(Message)]
pub struct RegisterPlugin {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, tag = "2")]
    pub index: String,
}

#[derive(Message)]
pub struct Configure {
    #[prost(string, tag = "2")]
    pub runtime_name: String,
}

#[derive(Message)]
pub struct Configured {
    /// One bit for each [`Event`] that the plugin wants.
    #[prost(int32, tag = "2")]
    pub events: i32,
}

/// The engine lists its containers, in several calls if there are many.
#[derive(Message)]
pub struct Synchronize {
    #[prost(bool, tag = "3")]
    pub more: bool,
}

#[derive(Message)]
pub struct Synchronized {
    #[prost(bool, tag = "2")]
    pub more: bool,
}

#[derive(Clone, Copy, Debug, Enumeration)]
pub enum Event {
    Unknown = 0,
    Create = 4,
    PostCreate = 5,
    Remove = 11,
}

#[derive(Message)]
pub struct StateChange {
    #[prost(enumeration = "Event", tag = "1")]
    pub event: i32,
    #[prost(message, optional, tag = "3")]
    pub container: Option<Container>,
}

#[derive(Message)]
pub struct AboutContainer {
    #[prost(message, optional, tag = "1")]
    pub pod: Option<Pod>,
    #[prost(message, optional, tag = "2")]
    pub container: Option<Container>,
}

#[derive(Message)]
pub struct Pod {
    #[prost(string, tag = "3")]
    pub uid: String,
}

#[derive(Message)]
pub struct Container {
    #[prost(string, tag = "1")]
    pub id: String,
    #[prost(string, tag = "3")]
    pub name: String,
    #[prost(message, optional, tag = "10")]
    pub hooks: Option<Hooks>,
}

#[derive(Message)]
pub struct Created {
    #[prost(message, optional, tag = "1")]
    pub adjust: Option<Adjustment>,
}

#[derive(Message)]
pub struct Adjustment {
    #[prost(message, optional, tag = "5")]
    pub hooks: Option<Hooks>,
}

#[derive(Message)]
pub struct Hooks {
    #[prost(message, repeated, tag = "1")]
    pub prestart: Vec<Hook>,
    #[prost(message, repeated, tag = "2")]
    pub create_runtime: Vec<Hook>,
}

#[derive(Message)]
pub struct Hook {
    #[prost(string, tag = "1")]
    pub path: String,
    #[prost(string, repeated, tag = "2")]
    pub args: Vec<String>,
    #[prost(string, repeated, tag = "3")]
    pub env: Vec<String>,
    #[prost(message, optional, tag = "4")]
    pub timeout: Option<OptionalInt>,
}

#[derive(Message)]
pub struct OptionalInt {
    #[prost(int64, tag = "1")]
    pub value: i64,
}
