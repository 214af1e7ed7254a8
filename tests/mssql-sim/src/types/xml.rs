//! The xml type keeps a document's content, not its text.

/// The text that SQL Server gives back, or None if the input is not well formed.
pub fn normalize(text: &str) -> Option<String> {
    let text = text.replace("\r\n", "\n");
    let mut rest = text.trim_start_matches('\u{FEFF}');
    let (mut output, mut open) = (String::new(), Vec::new());
    let mut childless = false;
    while !rest.is_empty() {
        let mut between = |start: &str, end: &str| {
            let (inner, after) = rest.strip_prefix(start)?.split_once(end)?;
            rest = after;
            Some(inner)
        };
        let was_childless = std::mem::take(&mut childless);
        if let Some(instruction) = between("<?", "?>") {
            if !instruction.starts_with("xml ") {
                output += &format!("<?{instruction}?>");
            }
        } else if let Some(comment) = between("<!--", "-->") {
            output += &format!("<!--{comment}-->");
        } else if let Some(data) = between("<![CDATA[", "]]>") {
            output += &escape(data);
        } else if let Some(name) = between("</", ">") {
            (open.pop()? == name.trim_end()).then_some(())?;
            if was_childless {
                output.insert(output.len() - 1, '/');
            } else {
                output += &format!("</{}>", name.trim_end());
            }
        } else if let Some(tag) = rest.strip_prefix('<') {
            let (name, after) = tag.split_at(tag.find([' ', '\t', '\n', '/', '>']).filter(|end| *end > 0)?);
            output += &format!("<{name}");
            rest = attributes(after, &mut output)?;
            childless = rest.starts_with('>');
            let end = if childless { ">" } else { "/>" };
            rest = rest.strip_prefix(end)?;
            output += end;
            open.extend(childless.then_some(name));
        } else {
            let (content, after) = rest.split_at(rest.find('<').unwrap_or(rest.len()));
            rest = after;
            if content.trim_ascii().is_empty() {
                childless = was_childless;
            } else {
                output += &escape(&unescape(content)?);
            }
        }
    }
    open.is_empty().then_some(output)
}

fn attributes<'a>(mut rest: &'a str, output: &mut String) -> Option<&'a str> {
    while !rest.trim_start().starts_with(['/', '>']) {
        let (name, after) = rest.split_once('=')?;
        let after = after.trim_start();
        let quote = after.chars().next().filter(|quote| matches!(quote, '"' | '\''))?;
        let (value, after) = after[1..].split_once(quote)?;
        *output += &format!(" {}=\"{}\"", name.trim(), escape(&unescape(value)?).replace('"', "&quot;"));
        rest = after;
    }
    Some(rest.trim_start())
}

fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('\r', "&#x0D;")
}

fn unescape(text: &str) -> Option<String> {
    let mut parts = text.split('&');
    let mut plain = parts.next()?.to_owned();
    for part in parts {
        let (entity, rest) = part.split_once(';')?;
        plain.push(match entity {
            "amp" => '&',
            "lt" => '<',
            "gt" => '>',
            "quot" => '"',
            "apos" => '\'',
            _ => char::from_u32(match entity.strip_prefix("#x") {
                Some(hex) => u32::from_str_radix(hex, 16).ok()?,
                None => entity.strip_prefix('#')?.parse().ok()?,
            })?,
        });
        plain += rest;
    }
    Some(plain)
}
