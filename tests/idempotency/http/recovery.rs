//! The layer's `recover` and `label`.

use axum::http::Response;
use memo_core::idempotency::Recovery;

use super::app::{App, by_user};
use crate::support::*;

on_every_store!(recover_settles_a_failed_request);

fn recover_settles_a_failed_request(place: &Place) {
    let app = App::with(place, |store| {
        by_user(store).recover(|key, request| {
            assert_eq!(request.headers["user"], "ann");
            async move {
                match key.as_str() {
                    "took-effect" => Recovery::Done(Response::new("paid").into()),
                    "did-not" => Recovery::NotDone,
                    _ => Recovery::Unknown,
                }
            }
        })
    });
    let post = |key| app.client.post("/status/502", key);
    for key in ["took-effect", "did-not", "unsure"] {
        post(key);
    }
    assert_eq!(post("took-effect").summary(), (200, "paid", true));
    assert_eq!(post("took-effect").summary(), (200, "paid", true));
    assert_eq!(post("did-not").summary(), (502, "4", false));
    assert_eq!(post("unsure").summary(), (502, "3", true));
    assert_eq!(app.client.post("/pay", "did-not").summary().0, 500);
    assert_eq!(app.charges(), 4);
}

#[test]
fn the_label_is_the_method_and_path_unless_it_is_given() {
    let place = Place::memory();
    let given = App::with(&place, |store| {
        by_user(store).label(|request, _| request.uri.query().unwrap().to_owned())
    });
    for (app, label) in [(App::start(&place), "POST /pay"), (given, "card=1")] {
        app.client.post("/pay?card=1", "a");
        assert_eq!(app.record("a").unwrap().label(), Some(label));
    }
}
