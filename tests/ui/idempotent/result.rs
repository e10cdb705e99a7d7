use memo_core::{idempotency::Error, idempotent, store::Store};

struct Json<T>(T);

#[idempotent(name = "a", store = store, key = id, retry_if = |_| false)]
fn plain(store: &Store, id: u64) -> Result<Json<u64>, Error> {
    Ok(Json(id))
}

#[idempotent(name = "b", store = store, key = id, retry_if = |_| false)]
async fn awaited(store: &Store, id: u64) -> Result<Json<u64>, Error> {
    Ok(Json(id))
}

#[derive(serde::Serialize)]
struct WrittenOnly(u64);

#[idempotent(name = "c", store = store, key = id, retry_if = |_| false)]
fn one_way(store: &Store, id: u64) -> Result<WrittenOnly, Error> {
    Ok(WrittenOnly(id))
}

fn main() {}
