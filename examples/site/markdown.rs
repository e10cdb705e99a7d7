//! Turning text into HTML. Nothing here touches a file.

use pulldown_cmark::{Event, LinkType, Options, Parser, Tag, TagEnd, html};

/// The text of the first heading, and the whole page.
pub fn page(text: &str) -> (Option<String>, String) {
    let events: Vec<_> = Parser::new_ext(text, Options::ENABLE_TABLES).collect();
    let title: String = (events.iter())
        .skip_while(|event| !matches!(event, Event::Start(Tag::Heading { .. })))
        .take_while(|event| !matches!(event, Event::End(TagEnd::Heading(_))))
        .filter_map(|event| match event {
            Event::Text(text) | Event::Code(text) => Some(&**text),
            _ => None,
        })
        .collect();
    let html = document(&title, events.into_iter());
    (Some(title).filter(|title| !title.is_empty()), html)
}

/// A page of links, each given as its target and its text.
pub fn index(links: &[(String, String)]) -> String {
    let events = links.iter().flat_map(|(target, text)| {
        // In a file's name these are plain characters.
        let target = (target.replace('%', "%25").replace('#', "%23")).replace('?', "%3F");
        let link = Tag::Link {
            link_type: LinkType::Inline,
            dest_url: format!("./{target}").into(),
            title: "".into(),
            id: "".into(),
        };
        [
            Event::Start(link),
            Event::Text(text.as_str().into()),
            Event::End(TagEnd::Link),
            Event::HardBreak,
        ]
    });
    document("Index", events)
}

fn document<'a>(title: &str, body: impl Iterator<Item = Event<'a>>) -> String {
    let mut page = String::from("<!doctype html>\n<meta charset=\"utf-8\">\n<title>");
    html::push_html(&mut page, [Event::Text(title.into())].into_iter());
    page.push_str("</title>\n");
    html::push_html(&mut page, body);
    page
}
