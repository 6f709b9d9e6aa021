//! A real sshd on loopback with throwaway keys, which logs in to one world from another.

use std::os::unix::fs::PermissionsExt;

use super::{Running, World, agents::which, relay::Relay, world::write};

pub struct Sshd {
    /// Between `ssh` and the server, to drop the link with.
    pub link: Relay,
    _server: Running,
}

impl Sshd {
    /// `far` is what `--host far` reaches from `near`. Its commands get its variables and no others.
    pub fn start(near: &World, far: &World) -> Self {
        let file = |name: &str| far.root.join(name).display().to_string();
        for key in ["host_key", "user_key"] {
            let mut keygen = far.program("ssh-keygen", &["-q", "-t", "ed25519", "-N", "", "-f", &file(key)]);
            Running::start(&mut keygen).finish().exits(0);
        }
        let variables: String = far.vars.iter().map(|(name, value)| format!("{name}='{value}' ")).collect();
        let home = far.home.display();
        write(
            file("login"),
            format!(
                "echo Welcome >&2; cd '{home}'; exec env -i {variables} sh -c \"$SSH_ORIGINAL_COMMAND\"\n"
            ),
        );
        let free =
            std::net::TcpListener::bind("127.0.0.1:0").and_then(|it| it.local_addr()).expect("a free port");
        let (host_key, keys, login) = (file("host_key"), file("user_key.pub"), file("login"));
        let settings = format!(
            "ListenAddress {free}\nHostKey {host_key}\nAuthorizedKeysFile {keys}\nForceCommand sh {login}\nSetEnv HOME={home}\n\
             StrictModes no\nUsePAM no\nPasswordAuthentication no\nKbdInteractiveAuthentication no\nPermitUserRC no\nPidFile none\n"
        );
        write(file("sshd_config"), settings);
        // Only an sshd that runs as root needs this folder, and only root can make it.
        let _ = std::fs::create_dir_all("/run/sshd");
        let mut server =
            Running::start(&mut far.program("/usr/sbin/sshd", &["-D", "-e", "-f", &file("sshd_config")]));
        server.line_with("listening");

        let link = Relay::start(&free.to_string());
        let port = link.url.rsplit(':').next().expect("a port");
        let (identity, known, config) = (file("user_key"), file("known_hosts"), file("ssh_config"));
        write(
            &known,
            format!("far {}", std::fs::read_to_string(file("host_key.pub")).expect("the host's key")),
        );
        let client = format!(
            "Host *\nHostName 127.0.0.1\nPort {port}\nHostKeyAlias far\nIdentityFile {identity}\nIdentitiesOnly yes\nUserKnownHostsFile {known}\n"
        );
        write(&config, client);
        // `ssh` finds its config through the account's home, whatever HOME says.
        let wrapper = near.root.join("bin/ssh");
        write(&wrapper, format!("#!/bin/sh\nexec {} -F {config} \"$@\"\n", which("ssh").display()));
        std::fs::set_permissions(wrapper, PermissionsExt::from_mode(0o755)).expect("make it a program");
        Self { link, _server: server }
    }
}
