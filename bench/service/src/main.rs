//! `cargo run --release -- [batches] [tasks] [items] [refresh] [stores]`

mod batches;
mod refresh;
#[cfg(feature = "stores")]
mod stores;

fn main() {
    let mut parts: Vec<String> = std::env::args().skip(1).collect();
    if parts.is_empty() {
        parts = ["batches", "tasks", "items", "refresh"]
            .map(String::from)
            .into();
    }
    for part in parts {
        match &*part {
            "batches" => batches::beside_data_loader(),
            "tasks" => batches::one_for_each_task(),
            "items" => batches::beside_single_hits(),
            "refresh" => refresh::beside_moka(),
            #[cfg(feature = "stores")]
            "stores" => stores::beside_single_calls(),
            #[cfg(not(feature = "stores"))]
            "stores" => panic!("`stores` needs `--features stores`"),
            other => panic!("no benchmark is called {other:?}"),
        }
    }
}
