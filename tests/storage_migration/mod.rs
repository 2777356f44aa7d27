//! Storage version migration against a real API server. What is stored is read from etcd itself.

mod command;
mod controller;
mod kinds;
mod two_servers;
mod version_gc;

scenarios! { in
    command,
    controller,
    two_servers,
    version_gc,
}
