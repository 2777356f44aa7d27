mod cleanup;
mod plane;
mod process;
mod proxy;
mod sim;
