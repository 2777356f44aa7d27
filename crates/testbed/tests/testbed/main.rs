mod plane;
mod proxy;
mod sim;
