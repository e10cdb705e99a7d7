//! A bar chart of the main rows: ours and the fastest peer, each pair on its own scale.

use std::fmt::Write;

use memo_bench_support::race::{Role, Row};

const SHOWN: [&str; 8] = [
    "hit, u64 key",
    "hit, u64 key, 2 threads",
    "hit, one hot key, 2 threads",
    "hit, &str",
    "hit, ttl",
    "mixed, 4x the capacity",
    "all misses",
    "all misses, 2 threads",
];

fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;")
}

pub fn draw(rows: &[Row]) -> String {
    let rows: Vec<_> = SHOWN
        .iter()
        .filter_map(|name| rows.iter().find(|row| row.name == *name))
        .collect();
    let height = 50 + rows.len() * 46;
    let mut svg = format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" width="760" height="{height}" font-family="sans-serif" font-size="13" fill="#222">
<rect width="760" height="{height}" fill="#fff"/>
<text x="12" y="24" font-weight="bold">Time per call beside the fastest peer (shorter is better)</text>
"##
    );
    for (row, top) in rows.iter().zip((42..).step_by(46)) {
        let (ours, peer) = (row.fastest(Role::Ours), row.fastest(Role::Peer));
        writeln!(
            svg,
            r#"<text x="12" y="{}">{}</text>"#,
            top + 22,
            escape(&row.name)
        )
        .unwrap();
        for (timing, top, colour) in [(ours, top, "#1f6feb"), (peer, top + 18, "#aab1ba")] {
            let width = 360.0 * timing.nanos / ours.nanos.max(peer.nanos);
            let ratio = if timing.role == Role::Ours {
                format!(" ({:.1}x)", peer.nanos / ours.nanos)
            } else {
                String::new()
            };
            writeln!(
                svg,
                r#"<rect x="210" y="{top}" width="{width:.0}" height="16" fill="{colour}"/><text x="{:.0}" y="{}">{} {:.1} ns{ratio}</text>"#,
                216.0 + width, top + 13, escape(timing.name), timing.nanos,
            )
            .unwrap();
        }
    }
    svg + "</svg>\n"
}
