mod cluster;
mod promise;
mod scenarios;
