//! Finds the end of a URL's authority, even if its password contains an unescaped delimiter.

const DELIMITERS: [char; 3] = ['/', '?', '#'];
/// Schemes whose path names a database, so that an `@` in it ends the userinfo.
const DATABASE_SCHEMES: &str = "postgres postgresql mysql mariadb mongodb redis rediss amqp amqps mssql \
    sqlserver clickhouse cockroachdb neo4j";

/// The length of the authority at the start of `rest`, which is the text after `scheme://`.
pub(super) fn get_authority_length(scheme: &str, rest: &str) -> usize {
    let find_end = |start: usize| rest[start..].find(DELIMITERS).map_or(rest.len(), |index| start + index);
    let mut end = find_end(0);
    let is_database = scheme
        .split(['+', ':'])
        .any(|word| DATABASE_SCHEMES.split(' ').any(|listed| listed.eq_ignore_ascii_case(word)));
    // In `git@host:owner/repository@tag` the colon starts a path.
    let has_password =
        rest[..end].split_once(':').is_some_and(|(user, _)| is_database || !user.contains('@'));
    if !has_password {
        return end;
    }
    let mut host_start = 0;
    while !has_valid_ports(&rest[host_start..end])
        && let Some(index) = rest[end..].find('@')
    {
        host_start = end + index;
        end = find_end(host_start);
    }
    if is_database {
        // A parameter's value may contain `@`, as in `?user=name@server`.
        let tail = &rest[end..];
        let query_start = tail.find('=').and_then(|index| tail[..index].rfind('?'));
        if let Some(index) = tail[..query_start.unwrap_or(tail.len())].rfind('@') {
            end = find_end(end + index);
        }
    }
    end
}

/// Whether each colon after the last `@` of `authority` belongs to a port, an IPv6 address or a drive letter.
fn has_valid_ports(authority: &str) -> bool {
    let hosts = &authority[authority.rfind('@').map_or(0, |index| index + 1)..];
    hosts.split([',', ';']).filter_map(|host| host.split_once(':')).all(|(name, port)| {
        let is_placeholder = port.starts_with('{')
            || port.starts_with("${")
            || port.trim_end_matches(['%', '>']).to_ascii_lowercase().ends_with("port");
        let is_drive = name.len() == 1 && port.is_empty();
        name.starts_with('[')
            || is_placeholder
            || is_drive
            || port.trim_end_matches(')').parse::<u16>().is_ok()
    })
}
