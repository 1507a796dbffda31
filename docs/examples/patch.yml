# This playbook does the work of config/samples/rollout-ansible.yaml, which shows the command that runs it.
# It needs the variables node and revision, an inventory that knows each host by its Node's name, and a kubectl that
# may label Nodes. Do not pass --limit, because that would skip the first play.

# Ansible skips a play that matches no host, and still exits 0. This play turns that case into a failure.
- name: Check the inventory
  hosts: localhost
  gather_facts: false
  tasks:
    - name: Fail unless the inventory has exactly this host
      ansible.builtin.assert:
        that:
          - node in groups['all']
          # A group of the same name could make the next play patch hosts that are not drained.
          - node not in groups
          - revision | string | length > 0
        fail_msg: The inventory must have a host named {{ node }} and no group of that name, and revision must be set.

- name: Patch a drained node
  hosts: "{{ node }}"
  become: true
  tasks:
    - name: Upgrade every package
      ansible.builtin.apt:
        update_cache: true
        upgrade: dist
    - name: See whether that calls for a reboot
      ansible.builtin.stat:
        path: /var/run/reboot-required
      register: flag
    - name: Reboot, and wait for the host
      ansible.builtin.reboot:
      when: flag.stat.exists
    # The rollout takes this label as proof of the work, so this task has to stay the last.
    - name: Label the Node as patched
      ansible.builtin.command:
        argv: [kubectl, label, --overwrite, node, "{{ node }}", "example.com/patched={{ revision }}"]
      delegate_to: localhost
      become: false
      changed_when: true
